"""The Hypothesis strategies."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import chain, cycle
from random import Random
from typing import Any, NamedTuple, TypeVar

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from hypothesis_onnx.arguments import Numbers, Size, checked_operators, checked_request, obstacle_to
from hypothesis_onnx.case import Case
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.expectation import call_of, expect
from hypothesis_onnx.generation.calls import deliver, draw_deliveries, draw_settings, mutant_cases
from hypothesis_onnx.generation.ceilings import Ceilings
from hypothesis_onnx.generation.graphs.composing import draw_graph, draw_graph_from
from hypothesis_onnx.generation.graphs.motifs.motif import COMMON
from hypothesis_onnx.generation.graphs.thinning import thinned
from hypothesis_onnx.generation.large import deliver_large
from hypothesis_onnx.generation.mutations import mutate
from hypothesis_onnx.generation.ordered import Below, OrderedChoices
from hypothesis_onnx.generation.requests import Recipe, Request, recipe_for
from hypothesis_onnx.schemas.catalogue import Catalogue, installed_catalogue

T = TypeVar("T")

_DRAWN_ATTEMPTS, _SEEDED_ATTEMPTS = 3, 400
# A large graph takes more choices than Hypothesis has room for, so those past this many come from a drawn seed.
_DRAWN_FOR_GRAPH, _FRACTIONS = 64, 1 << 16
_GRAPHS_TO_TRY_OPERATOR = 4
# A zero takes the node at its position out of the graph. It comes first, so that it is shrunk first.
_NODE_FLAGS = st.binary(min_size=40, max_size=40)
# Hypothesis varies an example one draw at a time. With a draw for each choice of a mutant, the others would repeat.
_MUTATIONS = st.binary(min_size=56, max_size=56)


class Family(NamedTuple):
    """A case that is meant to be valid, and mutations of it that are delivered as it is."""

    original: Case
    mutants: list[Case]
    kernel: int  # its position among the operator's kernels


def cases(
    *operators: str,
    dtypes: Any = None,
    opsets: Numbers = None,
    ranks: Numbers = None,
    size: Size = "small",
    mutated: bool | None = None,
    catalogue: Catalogue | None = None,
) -> st.SearchStrategy[Case]:
    """One-node cases of the operators, given by name or by a pattern such as `*Pool*`, or else of all.

    `dtypes` and `ranks` hold for the main input, which is the first unless that is only a condition. `opsets` holds
    for the operator's own domain. Each takes one value or several. With `size="large"`, the largest input or
    attribute has from 2,000 to 4,000,000 elements, and most cases have several threads.

    `mutated=False` gives valid cases, `True` gives mutations of them, and None gives both. A mutation may still be
    valid: `expect` says what a case is. Schemas come from `catalogue`, or from the installed ONNX Runtime.

    A request that cannot be met raises `InvalidArgument` at once.
    """
    if mutated is not None and not isinstance(mutated, bool):
        raise InvalidArgument(f"mutated={mutated!r} must be True, False or None.")
    return _cases(_Calls(operators or ("*",), checked_request(dtypes, opsets, ranks, size), catalogue), mutated)


def families(*operators: str, catalogue: Catalogue | None = None) -> st.SearchStrategy[Family]:
    """Cases with several mutants each. That is faster than `cases`, but elements do not shrink."""
    return _families(_Calls(operators or ("*",), Request(), catalogue))


def graphs(
    *operators: str,
    dtypes: Any = None,
    opsets: Numbers = None,
    ranks: Numbers = None,
    size: Size = "small",
    catalogue: Catalogue | None = None,
) -> st.SearchStrategy[Case]:
    """Valid graphs of at least two nodes, biased toward what optimisers rewrite. Each holds one of the operators.

    The other arguments are those of `cases`, and hold for the graph's first node.
    """
    request, catalogue = checked_request(dtypes, opsets, ranks, size), catalogue or installed_catalogue()
    obstacle = partial(_obstacle_in_graph, request, catalogue)
    if operators or request == Request():
        return _graphs(checked_operators(operators, catalogue, obstacle), request, catalogue)
    common = [each for each in dict.fromkeys(COMMON) if each in catalogue.operators]
    if all(map(obstacle, common)):
        raise InvalidArgument(f"No common operator can start such a graph. {obstacle('Identity')}")
    return _graphs(common, request, catalogue)


def drawn_choices(draw: st.DrawFn) -> Choices:
    """Choices that Hypothesis makes, for a strategy of your own."""
    return OrderedChoices(_below(draw))


class _Calls:
    """The operators of a strategy, with what is asked of their calls."""

    def __init__(self, names: Sequence[str], request: Request, catalogue: Catalogue | None) -> None:
        self.request, self.catalogue = request, catalogue or installed_catalogue()
        self.operators = checked_operators(names, self.catalogue, partial(obstacle_to, request, self.catalogue))

    def __repr__(self) -> str:
        return ", ".join(self.operators[:4] + ["..."] * (len(self.operators) > 4))

    def recipe(self, choices: Choices) -> Recipe:
        return _any_of(choices, self.operators, lambda each: recipe_for(each, self.request, self.catalogue))


@st.composite
def _cases(draw: st.DrawFn, calls: _Calls, mutated: bool | None) -> Case:
    below = _below(draw)
    choices = OrderedChoices(below)
    recipe = calls.recipe(choices)
    is_mutant = choices.chance() if mutated is None else mutated

    def allows(case: Case) -> bool:
        if not _starts_as_asked(calls.request, calls.catalogue, case):
            return False
        return is_mutant or case.nodes[0].operator not in declarations() or _is_valid(calls.catalogue, case)

    def attempt(below: Below) -> Case | None:
        if not (drawn := recipe.draw(below)):
            return None
        call = mutate(OrderedChoices(below), drawn[0]) if is_mutant else drawn[0]
        if not calls.request.is_met_by(call):
            return None
        case = (deliver_large if calls.request.large else deliver)(OrderedChoices(below), call)
        # Some strategies now and then leave what the spec settles, on purpose.
        return case if mutated is not False or allows(case) else None

    with np.errstate(all="ignore"):
        return Ceilings(below).lowered(_first_success(attempt, below), allows)


@st.composite
def _families(draw: st.DrawFn, calls: _Calls) -> Family:
    below = _below(draw)
    choices = OrderedChoices(below)
    with np.errstate(all="ignore"):
        call, variant = _first_success(calls.recipe(choices).draw, below)
        # One to spare, for a mutant that gains an input.
        deliveries, settings = draw_deliveries(choices, len(call.inputs) + 1), draw_settings(choices)
        mutations = Choices(cycle(byte / 256 for byte in draw(_MUTATIONS)).__next__)
        mutants = mutant_cases(mutations, call, deliveries, settings)
    return Family(call.to_case(deliveries, settings), mutants, variant.kernel)


@st.composite
def _graphs(draw: st.DrawFn, operators: list[str], request: Request, catalogue: Catalogue) -> Case:
    flags, below = draw(_NODE_FLAGS), _below(draw)

    def allows(case: Case) -> bool:
        return _starts_as_asked(request, catalogue, case) and _is_valid(catalogue, case)

    def possible(operator: str) -> str | None:
        return None if _obstacle_in_graph(request, catalogue, operator) else operator

    operator = _any_of(OrderedChoices(below), operators, possible) if operators else None
    with np.errstate(all="ignore"):
        attempt = partial(_graph_attempt, operator, request, catalogue)
        whole = _first_success(attempt, _drawn_ahead(below, _DRAWN_FOR_GRAPH))
        kept = {at for at in range(len(whole.nodes)) if flags[at % len(flags)]}
        if request != Request():
            kept.add(0)
        elif operator and all(whole.nodes[at].operator != operator for at in kept):
            kept.add([node.operator for node in whole.nodes].index(operator))
        part = thinned(whole, kept, catalogue)
        return Ceilings(below).lowered(part if part is whole or allows(part) else whole, allows)


def _graph_attempt(operator: str | None, request: Request, catalogue: Catalogue, below: Below) -> Case | None:
    if operator is None or request == Request():
        graph = draw_graph(OrderedChoices(below), catalogue, [operator] if operator else [])
        return graph if operator is None or operator in graph.operators else None
    recipe = recipe_for(operator, request, catalogue)
    drawn = recipe.draw(below) if recipe else None
    return draw_graph_from(OrderedChoices(below), drawn[0]) if drawn and request.is_met_by(drawn[0]) else None


@cache
def _obstacle_in_graph(request: Request, catalogue: Catalogue, operator: str) -> str | None:
    if obstacle := obstacle_to(request, catalogue, operator):
        return obstacle
    below = Random(0).randrange
    attempts = _GRAPHS_TO_TRY_OPERATOR if request == Request() else _SEEDED_ATTEMPTS // 4
    with np.errstate(all="ignore"):
        if any(_graph_attempt(operator, request, catalogue, below) for _ in range(attempts)):
            return None
    return f"No such graph can hold {operator}: later nodes need one known result of it. Use cases() for it."


def _starts_as_asked(request: Request, catalogue: Catalogue, case: Case) -> bool:
    return request == Request() or request.is_met_by(call_of(case.nodes[0], case.values, case.opsets, catalogue))


def _is_valid(catalogue: Catalogue, case: Case) -> bool:
    return expect(case, catalogue).kind == "valid"


def _any_of(choices: Choices, operators: Sequence[str], usable: Callable[[str], T | None]) -> T:
    """Of a drawn operator, or of the next that is usable. Finding out takes time, so it is not done for all at once."""
    start = choices.integer(0, len(operators) - 1)
    return next(filter(None, map(usable, chain(operators[start:], operators[:start]))))


def _first_success(attempt: Callable[[Below], T | None], below: Below) -> T:
    """The simplest choices would fail the same way for ever, so later attempts follow from a drawn seed."""
    for _ in range(_DRAWN_ATTEMPTS):
        if (result := attempt(below)) is not None:
            return result
    seeded = _drawn_ahead(below, 0)
    for _ in range(_SEEDED_ATTEMPTS):
        if (result := attempt(seeded)) is not None:
            return result
    reject()


def _drawn_ahead(below: Below, count: int) -> Below:
    """This many choices, and then others from a seed. All are drawn, or Hypothesis would take fewer for simpler."""
    drawn = [below(_FRACTIONS) / _FRACTIONS for _ in range(count)]
    fractions = chain(drawn, iter(Random(below(1 << 32)).random, None))
    return lambda options: int(next(fractions) * options)


def _below(draw: st.DrawFn) -> Below:
    def below(count: int) -> int:
        strategy, offset = _uniform(count)
        return draw(strategy) - offset

    return below


@cache
def _uniform(count: int) -> tuple[st.SearchStrategy[int], int]:
    """Hypothesis favours small integers, which would starve later options. Far from zero it has no favourites.

    It also favours literals of 100 or more from any imported module, and then a seed would not repeat its cases.
    """
    offset = 0 if count <= 100 else 1 << 64
    return st.integers(offset, offset + count - 1), offset
