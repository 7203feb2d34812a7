"""Einsum."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.call import Call
from hypothesis_onnx.declaration import declare
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.dtypes import FLOATS, Shape
from hypothesis_onnx.nonfinite import Propagates
from hypothesis_onnx.ops.math._products import rounded_sum
from hypothesis_onnx.results import Close, OversizedError, affordable, fits, wide
from hypothesis_onnx.rules import Assumption, Refusable, Rule
from hypothesis_onnx.shapes import broadcast

_ELLIPSIS = "..."
_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
# Upper case sorts first in an implicit output, and the ends of the alphabet are the ends of a kernel's label table.
_ALPHABETS = ("ijklm", "ijklm", "zyabc", "zaZAb", "aBcDe")
_COMMON_TERMS = (("ij", "jk"), ("bij", "bjk"), ("bij", "bkj"), ("ii",), ("bii",), ("i", "i"), ("i", "j"), ("ij", "ij"))
# The generic mutations know nothing of an equation's syntax.
_STRAY_TEXT = (".", "..", _ELLIPSIS, ",", "->", "-", "q", "i", "1", "{", "é")
_NUMPY_RANK_LIMIT = 32


class Equation(NamedTuple):
    terms: tuple[str, ...]
    output: str

    def __str__(self) -> str:
        return f"{','.join(self.terms)}->{self.output}"


def _labels(term: str) -> str:
    return term.replace(_ELLIPSIS, "")


@lru_cache(maxsize=1024)
def _parse(text: str) -> Equation | None:
    text = text.replace(" ", "")
    if not re.fullmatch(f"{_TERM}(?:,{_TERM})*(?:->{_TERM})?", text):
        return None
    left, explicit, output = text.partition("->")
    if not explicit:
        once = sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        output = (_ELLIPSIS if _ELLIPSIS in left else "") + "".join(once)
    return Equation(tuple(left.split(",")), output)


def _equation(call: Call) -> Equation:
    equation = _parse(call.attrs["equation"])
    if equation is None:
        raise ValueError("the equation is malformed")
    return equation


def _inserted(draw: Draw, text: str, addition: str) -> str:
    at = draw.integer(0, len(text))
    return text[:at] + addition + text[at:]


def _draw_terms(draw: Draw) -> list[str]:
    if not draw.chance(0.8):
        return list(draw.choice(_COMMON_TERMS))
    alphabet = draw.choice(_ALPHABETS)[: draw.integer(2, 5)]
    terms = []
    for _ in range(draw.choice((1, 2, 2, 2, 3, 4))):
        term = "".join(draw.permutation(alphabet)[: draw.choice((1, 2, 2, 3, 3, 4, 0))])
        terms.append(_inserted(draw, term, draw.choice(term)) if term and draw.chance(0.15) else term)
    return terms


def einsum_calls(draw: Draw) -> Call:
    terms = _draw_terms(draw)
    extents, budget = {}, 400
    for label in dict.fromkeys("".join(terms)):
        repeated = any(term.count(label) > 1 for term in terms)
        extents[label] = draw.extent(high=min(max(budget, 1), 5 if repeated else 33))
        budget //= extents[label] or 1
    shapes = [tuple(extents[label] for label in term) for term in terms]
    output = "".join(draw.permutation(list(extents))[: draw.integer(0, len(extents))])
    if draw.chance(0.3):
        batch = draw.shape(0, 2, limit=6)
        output = _inserted(draw, output, _ELLIPSIS)
        for index, (term, shape) in enumerate(zip(terms, shapes)):
            if not index or draw.chance(0.8):
                at = draw.integer(0, len(term))
                terms[index] = term[:at] + _ELLIPSIS + term[at:]
                shapes[index] = (*shape[:at], *[1 if draw.chance(0.25) else each for each in batch], *shape[at:])
    equation = ",".join(terms) + ("" if draw.chance(0.15) else f"->{output}")
    if draw.chance(0.1):
        equation = equation.replace(",", " , ").replace("->", " -> ") + " "
    if draw.chance(0.015):
        equation = _inserted(draw, equation, draw.choice(_STRAY_TEXT))
    return draw.call(*[draw.tensor(0, shape) for shape in shapes], equation=equation)


def _split(term: str, shape: Shape) -> tuple[Shape, Shape]:
    """The extents of a term's labels, and those that its ellipsis stands for."""
    start = term.find(_ELLIPSIS)
    if start < 0:
        return shape, ()
    end = start + len(shape) - len(term) + len(_ELLIPSIS)
    return shape[:start] + shape[end:], shape[start:end]


def _label_extents(call: Call) -> list[set[tuple[str, int]]]:
    """For each operand, its labels with their extents."""
    pairs = zip(_equation(call).terms, call.inputs)
    return [set(zip(_labels(term), _split(term, operand.shape)[0])) for term, operand in pairs]


def _batches(call: Call) -> list[Shape]:
    pairs = zip(_equation(call).terms, call.inputs)
    return [_split(term, operand.shape)[1] for term, operand in pairs if _ELLIPSIS in term]


def _ranks_match(call: Call) -> bool:
    return all(
        operand.ndim >= len(_labels(term)) if _ELLIPSIS in term else operand.ndim == len(term)
        for term, operand in zip(_equation(call).terms, call.inputs)
    )


def _output_labels_known(call: Call) -> bool:
    terms, output = _equation(call)
    return set(_labels(output)) <= set("".join(terms)) and len(set(_labels(output))) == len(_labels(output))


def _one_extent_each(pairs: set[tuple[str, int]]) -> bool:
    return len(dict(pairs)) == len(pairs)


def _all_extents(call: Call) -> set[tuple[str, int]]:
    return set().union(*_label_extents(call))


def einsum(call: Call) -> Close:
    equation, dtype = _equation(call), call[0].dtype
    extents, batch = (
        dict(sorted(_all_extents(call), key=lambda pair: pair[1] != 1)),
        broadcast((), *_batches(call)) or (),
    )
    if max(len(extents) + len(batch), len(call.inputs)) >= _NUMPY_RANK_LIMIT:
        raise OversizedError
    count = math.prod(fits((*batch, *[extents[label] for label in _labels(equation.output)]), dtype))
    terms = math.prod(extent or 1 for label, extent in extents.items() if label not in equation.output)
    affordable(count * terms)
    text = str(equation)
    operands = [wide(each) for each in call.inputs]
    size: Any = np.einsum(text, *map(np.abs, operands))
    if dtype not in FLOATS:
        # The spec does not say whether integers wrap round or saturate.
        return Close(np.asarray(np.einsum(text, *call.inputs)), dtype, free=size >= dtypes.integer_range(dtype)[1])
    return rounded_sum(np.einsum(text, *operands), size, terms + 2 * len(operands), dtype)


declare(
    "Einsum",
    einsum_calls,
    [
        Rule(
            "equation-syntax",
            lambda call: _parse(call.attrs["equation"]),
            "The equation is terms of letters, each with at most one ellipsis, then perhaps -> and one such term.",
        ),
        Rule(
            "term-per-operand",
            lambda call: len(_equation(call).terms) == len(call.inputs),
            "Each term corresponds to an operand.",
        ),
        Rule("label-per-axis", _ranks_match, "The labels and ellipsis of a term cover its operand's dimensions."),
        Rule("output-labels", _output_labels_known, "Each label of the output occurs there once, and in some input."),
        Rule(
            "extents-match",
            lambda call: _one_extent_each({pair for pair in _all_extents(call) if pair[1] != 1}),
            "The dimensions that share a label are equal.",
        ),
        Assumption(
            "diagonals-square",
            lambda call: all(map(_one_extent_each, _label_extents(call))),
            "The spec gives no diagonal for dimensions of two sizes.",
        ),
        Refusable(
            "labels-do-not-broadcast",
            lambda call: _one_extent_each(_all_extents(call)),
            "The spec does not say whether a labelled dimension of 1 broadcasts.",
        ),
        Rule(
            "ellipsis-length",
            lambda call: len(set(map(len, _batches(call)))) <= 1,
            "Every ellipsis stands for the same number of dimensions.",
            lenient=True,
        ),
        Assumption(
            "ellipsis-kept",
            lambda call: bool(_batches(call)) == (_ELLIPSIS in _equation(call).output),
            "The spec gives no meaning to an ellipsis on only one side of the equation.",
        ),
        Rule(
            "ellipsis-broadcasts",
            lambda call: broadcast((), *_batches(call)) is not None,
            "The dimensions that the ellipses cover broadcast together.",
        ),
    ],
    einsum,
    nonfinite=Propagates(),
)
