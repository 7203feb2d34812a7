"""Shrink a malformed file for as long as it fails in the same way and breaks no further rule."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from hypothesis_onnx.case import Case, Settings
from hypothesis_onnx.generation.malformed.message import Message, Path, replaced
from hypothesis_onnx.generation.malformed.protobuf import ONNX
from hypothesis_onnx.model_file import file_of, stored_outputs_of
from onnxfuzz.harness import QUICK, Harness
from onnxfuzz.oracle.malformed import MULTIPLYING
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.targets.malformed_file import ONNX_NAME, MalformedFile, malformed_case, malformed_file_of
from onnxfuzz.triage.shrink import needs_thorough_runs

_COST_OF_DEATH, _COST_OF_TIME_OUT, _BYTES_PER_RUN = 6, 200, 50_000
_UNRUN_PER_RUN = 8
# A file that takes just longer than this is no hang, and the confirmation then keeps the original.
_WAIT = QUICK._replace(seconds=0.25, heap=None)
_LONGEST_LIST = 24
_OVERFLOW_REPEATS = 3
_GIVEN = ("input", "initializer")
# Taking these out makes a file no easier to read.
_KEPT = ("name", "domain", "ir_version", "version", "ort_version", "op_type", "type", "data_type", "elem_type")


def best_form(harness: Harness, trial: Trial) -> Trial:
    """A crash as nodes and values if they show it too, and otherwise as a file that can be cut down."""
    file, case = file_of(trial.case), trial.case
    if file is None or trial.verdict not in (*FATAL, Verdict.HANG, Verdict.MEMORY):
        return trial
    if isinstance(file, MalformedFile):
        other = file.nodes
    elif file.flaw:
        other = malformed_case(MalformedFile.of_bytes(file.content, ONNX_NAME, file.beside), case.feeds, case.settings)
    else:
        return trial
    again = (
        harness.examine(replace(other, earlier=case.earlier), _WAIT._replace(thorough=True, blaming=False))
        if other
        else trial
    )
    return (again.culprit or again) if again.verdict == trial.verdict else trial


def crash_site(trial: Trial) -> int | None:
    """A stack that has overflowed ends anywhere."""
    return None if is_overflow(trial.outcome.stack) else trial.site


def is_overflow(stack: tuple[int, ...] | list[int]) -> bool:
    return any(stack.count(offset) >= _OVERFLOW_REPEATS for offset in stack)


def shrunk_file(harness: Harness, trial: Trial, effort: int) -> Trial:
    """Stored outputs hold only for the whole file. One whose work multiplies would shrink to one that is just slow."""
    is_kept = (stored_outputs_of(trial.case) and trial.verdict not in FATAL) or (
        trial.timed_out and trial.judgement.rule in MULTIPLYING
    )
    return trial if is_kept else _FileShrinker(harness, trial, effort).shrink()


class _FileShrinker:
    def __init__(self, harness: Harness, trial: Trial, effort: int) -> None:
        self._harness, self._effort, self._best = harness, float(effort), trial
        self._budget = _WAIT._replace(thorough=needs_thorough_runs(trial))
        self._tried: set[tuple[int, int, Settings]] = set()

    @property
    def _file(self) -> MalformedFile:
        file = malformed_file_of(self._best.case)
        assert file
        return file

    def shrink(self) -> Trial:
        while self._effort > 0:
            before = self._best
            for settings in (Settings(), Settings(before.case.settings.optimization)):
                if settings == self._best.case.settings or self._keeps_failing(self._file, settings):
                    break
            if self._file.tree is None:
                self._apply(_fewer_bytes)
            else:
                self._apply(partial(_of_trees, _fewer_nodes))
                self._apply(partial(_of_trees, _fewer_fields))
            if self._file.beside:
                self._keeps_failing(replace(self._file, beside={}), self._best.case.settings)
            if self._best is before:
                break
        return self._best

    def _apply(self, smaller: Callable[[MalformedFile], Iterator[Callable[[], MalformedFile]]]) -> None:
        """After a success, go on from the same position among the new file's candidates."""
        position, candidates = 0, smaller(self._file)
        while self._effort > 0 and (make := next(candidates, None)):
            if self._keeps_failing(make(), self._best.case.settings):
                candidates = islice(smaller(self._file), position, None)
            else:
                position += 1

    def _keeps_failing(self, file: MalformedFile, settings: Settings) -> bool:
        best, key = self._best, (hash(file.content), len(file.beside), settings)
        cost = 1 + len(file.content) // _BYTES_PER_RUN
        self._effort -= cost / _UNRUN_PER_RUN
        if key in self._tried:
            return False
        self._tried.add(key)
        case: Case = replace(malformed_case(file, best.case.values, settings), earlier=best.case.earlier)
        broken, allowed = (
            {rule.name for rule in each.rules} for each in (self._harness.expectation(case), best.expectation)
        )
        needs_rule = best.verdict == Verdict.ACCEPTED_INVALID
        if not broken <= allowed or (needs_rule and best.judgement.rule not in broken):
            return False
        trial = self._harness.examine(case, self._budget, fresh=False)
        self._effort -= cost
        if trial.outcome.death or trial.outcome.damage or case.earlier:
            self._effort -= _COST_OF_TIME_OUT if trial.timed_out else _COST_OF_DEATH
        # A rule that the failure does not need may go, so that the finding names the one that it does.
        if _manner(trial) != _manner(best):
            return False
        self._best = trial
        return True


def _manner(trial: Trial) -> tuple[object, ...]:
    return trial.verdict, crash_site(trial), bool(trial.outcome.death), trial.judgement.difference is None


def _fewer_bytes(file: MalformedFile) -> Iterator[Callable[[], MalformedFile]]:
    def without(start: int, count: int) -> MalformedFile:
        return MalformedFile.of_bytes(file.content[:start] + file.content[start + count :], file.name, file.beside)

    size = len(file.content)
    for count in (size >> shift for shift in range(1, size.bit_length())):
        yield from (partial(without, start, count) for start in range(0, size, count))


_Edits = Iterator[tuple[Path, Message]]


def _of_trees(edits: Callable[[Message], _Edits], file: MalformedFile) -> Iterator[Callable[[], MalformedFile]]:
    def edited(path: Path, new: Message) -> MalformedFile:
        assert file.tree is not None
        return MalformedFile.of_tree(file.tree.with_at(path, new), file.name, file.beside)

    if file.tree is not None:
        yield from (partial(edited, *edit) for edit in edits(file.tree))


def _fewer_fields(tree: Message) -> _Edits:
    for path, message in sorted((site for sites in tree.sites.values() for site in sites), key=lambda at: len(at[0])):
        for name, value in message.items():
            if name in _KEPT and type(value) is not Message:
                continue
            yield path, message.but(**{name: None})
            if type(value) is tuple and len(value) > 1:
                yield from ((path, message.but(**{name: fewer})) for fewer in _shorter(value))


def _shorter(items: tuple[object, ...]) -> Iterator[tuple[object, ...]]:
    if len(items) > 3:
        yield from (items[: len(items) // 2], items[len(items) // 2 :])
    if len(items) <= _LONGEST_LIST:
        yield from (replaced(items, position) for position in reversed(range(len(items))))


def _fewer_nodes(tree: Message) -> _Edits:
    """Taking out a node alone would leave names undefined. So the graph ends early, or its readers pass it by."""
    is_ort = tree.kind.name == "InferenceSession"
    for path, graph in tree.sites.get("Graph", ()):
        yield from ((path, each) for each in (_ended_ort(graph) if is_ort else _ended(graph)))
        for position, node in () if is_ort else enumerate(graph["node"]):
            names = dict(zip(node["output"][:1], node["input"]))
            rest = replaced(graph["node"], position)
            nodes = tuple(each.but(input=tuple(names.get(name, name) for name in each["input"])) for each in rest)
            yield path, graph.but(node=nodes)


def _ended(graph: Message) -> Iterator[Message]:
    nodes = graph["node"]
    for last in range(min(len(nodes), _LONGEST_LIST)):
        read, kept = set(nodes[last]["output"]), []
        for node in reversed(nodes[: last + 1]):
            if not read.isdisjoint(node["output"]):
                kept.append(node)
                read.update(name for each in node.all("Node") for name in each["input"])
        if len(kept) < len(nodes):
            outputs = tuple(ONNX["ValueInfo"](name=name) for name in nodes[last]["output"] if name)
            given = {side: tuple(each for each in graph[side] if each["name"] in read) for side in _GIVEN}
            yield graph.but(node=tuple(reversed(kept)), output=outputs, **given)


def _ended_ort(graph: Message) -> Iterator[Message]:
    for count in range(min(len(graph["nodes"]), _LONGEST_LIST)):
        nodes = graph["nodes"][:count]
        yield graph.but(nodes=nodes, outputs=nodes[-1]["outputs"] if nodes else graph["inputs"], node_edges=None)
