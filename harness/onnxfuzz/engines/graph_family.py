"""Graphs of several nodes."""

from dataclasses import replace

from hypothesis_onnx.case import Case
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import FLOAT16
from hypothesis_onnx.generation.graphs.composing import draw_graph, refilled, regrow
from hypothesis_onnx.subgraphs import all_nodes
from onnxfuzz.engines.family import Drawn, Family
from onnxfuzz.harness import GRAPHS
from onnxfuzz.targets.session_config import draw_config

_RERUNS = 2
_CONFIGURED, _PLANNED, _PLANNED_WITH_CASTS = 0.3, 0.12, 0.6


class GraphFamily(Family):
    name, share, joins_chosen_operators = GRAPHS, 0.3, False

    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        graph = draw_graph(choices, self.catalogue, self.scope.operators)
        if choices.chance(_CONFIGURED):
            graph = with_config(choices, graph)
        # The arena hides the guard pages, but only with it do the reruns follow a memory plan. That plan also holds
        # the values of the casts that the runtime puts around float16.
        has_halves = any(getattr(value, "dtype", None) == FLOAT16 for value in graph.values.values())
        if choices.chance(_PLANNED_WITH_CASTS if has_halves else _PLANNED):
            graph = replace(graph, settings=graph.settings._replace(arena=True))
        return with_reruns(graph, further)

    def near(self, case: Case, choices: Choices) -> list[Drawn]:
        return with_reruns(regrow(choices, self.catalogue, case), choices)


def with_config(choices: Choices, case: Case) -> Case:
    """Add entries that matter to its operators."""
    drawn = draw_config(choices, {node.op_type for node in all_nodes(case.nodes)})
    return replace(case, settings=case.settings._replace(config=tuple(dict(drawn + case.settings.config).items())))


def with_reruns(graph: Case, choices: Choices) -> list[Drawn]:
    """Later runs of a session follow the memory plan of its first, and meet whatever that left in its constants."""
    return [Drawn(case, True) for case in (graph, *(refilled(choices, graph) for _ in range(_RERUNS))) if case]
