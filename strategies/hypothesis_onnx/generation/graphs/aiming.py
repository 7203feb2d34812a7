"""Which motifs hold several given operators together. Drawing a few of each tells, so no motif has to list its own."""

from contextlib import suppress
from functools import lru_cache
from random import Random

from hypothesis_onnx.generation.graphs.builder import Builder, MisfitError
from hypothesis_onnx.generation.graphs.motifs import draw_motif
from hypothesis_onnx.generation.graphs.motifs.motif import MOTIFS, Motif
from hypothesis_onnx.schemas.catalogue import Catalogue

_SAMPLES, _SAMPLES_OF_LARGE, _OPSET = 8, 3, 21
# A motif that holds one more of the operators is this many times as likely.
_PREFERENCE = 4
MOST_TOGETHER = 4


@lru_cache(maxsize=16)
def motifs_with(operators: tuple[str, ...], catalogue: Catalogue) -> list[Motif]:
    """Those that hold any of the operators, each repeated by how many it holds. All motifs, if none does."""
    source, found = Random(0).random, []
    opsets = catalogue.newest_opsets | {"": min(_OPSET, catalogue.newest_opsets[""])}
    for motif in dict.fromkeys(MOTIFS):
        for _ in range(_SAMPLES_OF_LARGE if motif.large else _SAMPLES):
            graph = Builder(source, catalogue, dict(opsets))
            graph.wanted = operators
            with suppress(MisfitError):
                draw_motif(graph, None, [motif])
            held = len({node.operator for node in graph.nodes}.intersection(operators))
            found += [motif] * (_PREFERENCE ** min(held, MOST_TOGETHER) // _PREFERENCE)
    return found or MOTIFS
