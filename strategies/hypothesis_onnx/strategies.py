"""The Hypothesis strategies."""

from itertools import chain
from random import Random

import numpy as np
from hypothesis import strategies as st

from hypothesis_onnx.case import Case
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.calls import deliver, draw_call
from hypothesis_onnx.generation.graphs.composing import draw_graph
from hypothesis_onnx.generation.mutations import mutate
from hypothesis_onnx.schemas.catalogue import Catalogue, installed_catalogue

_STEPS = 1 << 16
_DRAWN_FOR_GRAPH = 64
# Hypothesis favours the ends of a range of integers, which would starve the options in the middle of a choice.
_FRACTIONS = st.binary(min_size=2, max_size=2).map(lambda pair: int.from_bytes(pair, "big") / _STEPS)


def cases(*operators: str, mutated: bool | None = None, catalogue: Catalogue | None = None) -> st.SearchStrategy[Case]:
    """One-node cases of the named operators, or of all.

    `mutated=False` gives cases that are meant to be valid, `True` gives mutations of them, and None gives both.
    Either way `expect` says what a case is. Schemas come from `catalogue`, or from the installed ONNX Runtime.
    """
    catalogue = catalogue or installed_catalogue()
    return _cases(catalogue.select(operators) or catalogue.operators, mutated, catalogue)


def graphs(*operators: str, catalogue: Catalogue | None = None) -> st.SearchStrategy[Case]:
    """Valid graphs of several nodes, biased toward what optimisers rewrite. Each holds one of the named operators."""
    catalogue = catalogue or installed_catalogue()
    return _graphs(catalogue.select(operators), catalogue)


@st.composite
def _graphs(draw: st.DrawFn, operators: list[str], catalogue: Catalogue) -> Case:
    # A graph takes more choices than Hypothesis has room for, so all but the first come from a drawn seed.
    rng = Random(draw(st.integers(0, 2**32)))
    fractions = chain((draw(_FRACTIONS) for _ in range(_DRAWN_FOR_GRAPH)), iter(rng.random, None))
    with np.errstate(all="ignore"):
        return draw_graph(Choices(fractions.__next__), catalogue, operators)


@st.composite
def _cases(draw: st.DrawFn, operators: list[str], mutated: bool | None, catalogue: Catalogue) -> Case:
    choices = Choices(lambda: draw(_FRACTIONS))
    with np.errstate(all="ignore"):
        call = draw_call(choices, choices.choice(operators), catalogue)
        if choices.chance() if mutated is None else mutated:
            call = mutate(choices, call)
    return deliver(choices, call)
