"""Graphs of several nodes."""

from hypothesis_onnx.case import Case
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.graphs.composing import draw_graph, refilled, regrow
from onnxfuzz.engines.family import Drawn, Family
from onnxfuzz.harness import GRAPHS

_RERUNS = 2


class GraphFamily(Family):
    name, share, joins_chosen_operators = GRAPHS, 0.3, False

    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        return with_reruns(draw_graph(choices, self.catalogue, self.scope.operators), further)

    def near(self, case: Case, choices: Choices) -> list[Drawn]:
        return with_reruns(regrow(choices, self.catalogue, case), choices)


def with_reruns(graph: Case, choices: Choices) -> list[Drawn]:
    """Later runs of a session follow the memory plan of its first, and meet whatever that left in its constants."""
    return [Drawn(case, True) for case in (graph, *(refilled(choices, graph) for _ in range(_RERUNS))) if case]
