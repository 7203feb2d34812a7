"""Files that break the rules of their format, made from valid cases. One valid case serves for many of them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from hypothesis_onnx.case import PLAIN_PACKAGING, Case, Settings
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.generation.calls import draw_call
from hypothesis_onnx.generation.graphs.composing import draw_graph
from hypothesis_onnx.generation.graphs.motifs.motif import COMMON
from hypothesis_onnx.generation.graphs.packing import packaged
from hypothesis_onnx.generation.malformed import function_changes, graph_changes, protobuf, tensor_changes
from hypothesis_onnx.generation.malformed.blind import change_bytes, change_field
from hypothesis_onnx.generation.malformed.draft import Change, Draft, NoPlaceError
from hypothesis_onnx.generation.malformed.message import Message
from hypothesis_onnx.generation.malformed.nodes import (
    as_loaded,
    between_transposes,
    guessed_call,
    variants_without_kernels,
    with_invalid_node,
)
from hypothesis_onnx.generation.mutations import mutate
from hypothesis_onnx.schemas.catalogue import Variant
from hypothesis_onnx.written import written_file
from onnxfuzz.engines.family import Drawn, Family
from onnxfuzz.targets.formats.changes import ADAPTER_CHANGES, ORT_CHANGES, draw_adapter
from onnxfuzz.targets.formats.conversion import as_ort, computed_types
from onnxfuzz.targets.malformed_file import (
    ADAPTER_NAME,
    MALFORMED,
    MEMORY_MARKERS,
    ONNX_NAME,
    ORT_NAME,
    PATH_ATTRIBUTES,
    MalformedFile,
    malformed_case,
    malformed_file_of,
)

ONNX_CHANGES = (
    *tensor_changes.CHANGES,
    tensor_changes.external_address(MEMORY_MARKERS),
    *graph_changes.CHANGES,
    *function_changes.CHANGES,
)
_CHANGES = {ONNX_NAME: ONNX_CHANGES, ORT_NAME: ORT_CHANGES, ADAPTER_NAME: ADAPTER_CHANGES}
_FILES_PER_CASE, _NODES_PER_GRAPH, _MUTANTS_PER_CALL = 20, 10, 4
_FURTHER_CHANGES = (0,) * 17 + (1, 1, 2)
_LARGEST_FILE = 1 << 16


class MalformedFamily(Family):
    name, share, joins_chosen_operators = MALFORMED, 0.08, False

    @cached_property
    def _with_kernels(self) -> list[str]:
        return [each for each in self.operators if self.catalogue.variants(each)]

    @cached_property
    def _common(self) -> list[str]:
        return [each for each in self._with_kernels if each in COMMON]

    @cached_property
    def _without_kernels(self) -> list[list[Variant]]:
        return [] if self.scope.operators else list(variants_without_kernels(self.catalogue).values())

    @cached_property
    def _ways(self) -> Sequence[Callable[[Choices, Choices], Iterable[Case]]]:
        ways = [self._onnx_files] * 7 + [self._ort_files] * 4 + [self._invalid_nodes] * 9 + [self._calls] * 14
        return ways if self.scope.operators else ways + [self._schemas_alone] * 4 + [self._adapters]

    @property
    def has_cases(self) -> bool:
        return bool(self._with_kernels)

    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        return _admitted(choices.choice(self._ways)(choices, further))

    def near(self, case: Case, choices: Choices) -> list[Drawn]:
        file = malformed_file_of(case)
        if file is None or file.tree is None:
            return self.draw(choices, choices)
        return _admitted(_changed(choices, file.tree, file.name, case, file.beside, named=0.25))

    def could_give(self, case: Case) -> bool:
        return False

    def _valid(self, choices: Choices) -> Case:
        if choices.chance(0.45):
            return as_loaded(choices, draw_call(choices, choices.choice(self._with_kernels), self.catalogue))
        return self._graph(choices)

    def _graph(self, choices: Choices) -> Case:
        graph = draw_graph(choices, self.catalogue, self.scope.operators)
        return replace(graph, packaging=PLAIN_PACKAGING, settings=Settings(graph.settings.optimization))

    def _onnx_files(self, choices: Choices, further: Choices) -> Iterable[Case]:
        case = self._valid(choices)
        file = written_file(packaged(choices, case, {}) if choices.chance(0.35) else case)
        draft = Draft(choices, protobuf.decode(file.content))
        if choices.chance(0.1):
            _apply(draft, function_changes.wrap_node)
        return _changed(further, draft.root, ONNX_NAME, case, file.beside, named=0.6)

    def _ort_files(self, choices: Choices, further: Choices) -> Iterable[Case]:
        """What is wrong with a model is wrong in this form too, and another reader meets it."""
        case = self._valid(choices)
        draft = Draft(choices, protobuf.decode(model_bytes(case)))
        if choices.chance(0.3):
            _apply(draft, choices.choice((tensor_changes.sparse_tensor, choices.choice(ONNX_CHANGES))))
        tree = as_ort(draft.root, computed_types(case, self.catalogue), self.catalogue)
        # With a file beside it, it is loaded from a path, which is other code.
        yield malformed_case(MalformedFile.of_tree(tree, ORT_NAME, {"unused": b""}), case.feeds, case.settings)
        yield from _changed(further, tree, ORT_NAME, case, {}, named=0.3)

    def _adapters(self, choices: Choices, further: Choices) -> Iterable[Case]:
        return _changed(further, draw_adapter(choices), ADAPTER_NAME, None, {}, named=0.5, count=_MUTANTS_PER_CALL)

    def _invalid_nodes(self, choices: Choices, further: Choices) -> Iterable[Case]:
        graph = None
        if self._common and choices.chance(0.4):
            graph = between_transposes(choices, draw_call(choices, choices.choice(self._common), self.catalogue))
        graph = graph or replace(self._graph(choices), settings=Settings("all"))
        cases = (with_invalid_node(further, graph, self.catalogue) for _ in range(_NODES_PER_GRAPH))
        return (_as_file(case, is_fed=further.chance(0.25)) for case in cases)

    def _calls(self, choices: Choices, further: Choices) -> Iterable[Case]:
        call = draw_call(choices, choices.choice(self._with_kernels), self.catalogue)
        calls = (call, *(mutate(further, call) for _ in range(2 * _MUTANTS_PER_CALL)))
        return (_as_file(as_loaded(further, each)) for each in calls)

    def _schemas_alone(self, choices: Choices, further: Choices) -> Iterable[Case]:
        variants = choices.choice(self._without_kernels) if self._without_kernels else []
        calls = [guessed_call(further, further.choice(variants)) for _ in range(_MUTANTS_PER_CALL * bool(variants))]
        return (_as_file(as_loaded(further, mutate(further, each) if further.chance() else each)) for each in calls)


def _as_file(case: Case, *, is_fed: bool = False) -> Case:
    """No reference looks at it unless it crashes. With no inputs it is only loaded: other targets test the kernels."""
    file = replace(MalformedFile.of_bytes(model_bytes(case), ONNX_NAME, {}), nodes=case)
    return malformed_case(file, case.feeds if is_fed else {}, case.settings)


def _apply(draft: Draft, change: Callable[[Draft], object]) -> None:
    with suppress(NoPlaceError):
        change(draft)


def _changed(
    choices: Choices,
    tree: Message,
    name: str,
    case: Case | None,
    beside: dict[str, bytes],
    *,
    named: float,
    count: int = _FILES_PER_CASE,
) -> Iterable[Case]:
    """`named` is the share of files that get a named change. The others get blind ones."""
    feeds, settings = (case.feeds, case.settings) if case else ({}, Settings())
    changes: Sequence[Change] = _CHANGES[name]
    for _ in range(count):
        draft, pick = Draft(choices, tree), choices.fraction()
        if pick < named:
            _apply(draft, choices.choice(changes))
        for _ in range((draft.root is tree) + choices.choice(_FURTHER_CHANGES)):
            change_field(draft, tree)
        file = MalformedFile.of_tree(draft.root, name, beside | draft.beside)
        if pick > 0.97:
            file = MalformedFile.of_bytes(change_bytes(choices, file.content), name, file.beside)
        yield malformed_case(file, feeds, settings)


def _admitted(cases: Iterable[Case]) -> list[Drawn]:
    files = ((case, file.content) for case in cases if (file := malformed_file_of(case)))
    return [
        Drawn(case)
        for case, content in files
        if len(content) <= _LARGEST_FILE and not any(word in content for word in PATH_ATTRIBUTES)
    ]
