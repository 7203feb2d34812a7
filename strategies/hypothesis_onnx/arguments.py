"""Check what `cases` and `graphs` are asked for, and say why a request cannot be met."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
from hypothesis.errors import InvalidArgument

from hypothesis_onnx.dtypes import BY_CODE, BY_NAME, NAME, STRING, DType
from hypothesis_onnx.generation.requests import Request, recipe_for, variants_for
from hypothesis_onnx.generation.sizes import HIGHEST_RANK, LARGE
from hypothesis_onnx.schemas.catalogue import Catalogue, UnknownOperatorError

Size: TypeAlias = Literal["small", "large"]
Numbers: TypeAlias = int | Iterable[int] | None


def checked_request(dtypes: Any, opsets: Numbers, ranks: Numbers, size: Size) -> Request:
    if size not in ("small", "large"):
        raise InvalidArgument(f'size={size!r} must be "small" or "large".')
    types = None if dtypes is None else tuple(dict.fromkeys(map(_dtype, _listed("dtypes", dtypes))))
    return Request(types, _numbers("opsets", opsets, 1), _numbers("ranks", ranks, 0), size == "large")


def _listed(argument: str, given: Any) -> list[Any]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not listed:
        raise InvalidArgument(f"{argument}={given!r} is empty, so no case can have one of them.")
    return listed


def _numbers(argument: str, given: Numbers, lowest: int) -> tuple[int, ...] | None:
    if given is None:
        return None
    listed = _listed(argument, given)
    if not all((type(each) is int or isinstance(each, np.integer)) and each >= lowest for each in listed):
        raise InvalidArgument(f"{argument}={given!r} must be a whole number from {lowest} up, or several of them.")
    return tuple(sorted(set(map(int, listed))))


def _dtype(given: Any) -> DType:
    """ONNX's names come before NumPy's, so "float" has 32 bits."""
    if isinstance(given, str) and (name := given.removeprefix("tensor(").removesuffix(")")) in BY_NAME:
        return BY_NAME[name]
    if type(given) is int and given in BY_CODE:
        return BY_CODE[given]
    try:
        dtype: DType = np.dtype(given)
    except (TypeError, ValueError):
        pass
    else:
        if given is not None and (dtype in NAME or dtype.kind in "UT"):
            return dtype if dtype in NAME else STRING
    raise InvalidArgument(f"{given!r} in dtypes is no element type of ONNX. Those are {', '.join(BY_NAME)}.")


def checked_operators(names: Iterable[Any], catalogue: Catalogue, obstacle: Callable[[str], str | None]) -> list[str]:
    """The operators that the names mean. Each name must mean at least one that meets no obstacle."""
    selected: list[str] = []
    for name in names:
        if not isinstance(name, str):
            raise InvalidArgument(f'{name!r} is no name of an operator. Give each by itself, as in ("Add", "Mul").')
        try:
            matches = catalogue.select([name])
        except UnknownOperatorError as error:
            raise InvalidArgument(str(error)) from None
        if all(map(obstacle, matches)):
            plainest = min(matches, key=len)
            is_pattern = name.rpartition("::")[2] != plainest.rpartition("::")[2]
            raise InvalidArgument(f"No operator that matches {name!r} fits. " * is_pattern + str(obstacle(plainest)))
        selected += matches
    return list(dict.fromkeys(selected))


def obstacle_to(request: Request, catalogue: Catalogue, operator: str) -> str | None:
    """Why no call of the operator meets the request, with what could be asked for instead."""
    if recipe_for(operator, request, catalogue):
        return None

    def can(**changes: Any) -> bool:
        return recipe_for(operator, replace(request, **changes), catalogue) is not None

    subject = f"{operator} in ONNX Runtime {catalogue.version}"
    if not catalogue.variants(operator):
        return f"{subject} has no kernel for a version that is still in use."
    if not can(dtypes=None, ranks=None, large=False):
        every = tuple(range(max(catalogue.newest_opsets.values()) + 1))
        opsets = sorted({each.opset for each in variants_for(operator, Request(opsets=every), catalogue)})
        span = f"{opsets[0]} to {opsets[-1]}" if len(opsets) == opsets[-1] - opsets[0] + 1 > 2 else _all(opsets)
        return f"{subject} has no kernel in opset {_either(request.opsets)}. Its opsets are {span}."
    if not can(ranks=None, large=False):
        types = [name for dtype, name in NAME.items() if can(dtypes=(dtype,), ranks=None, large=False)]
        where = f" in opset {_either(request.opsets)}" if request.opsets else ""
        asked = _either(NAME[each] for each in request.dtypes or ())
        return f"{subject} takes no main input of type {asked}{where}. Its types are {_all(types)}."
    if not can(large=False):
        ranks = [rank for rank in range(HIGHEST_RANK + 1) if can(ranks=(rank,), large=False)]
        return f"No main input of rank {_either(request.ranks)} is drawn for {operator}. Its ranks are {_all(ranks)}."
    at_rank = f" at rank {_either(request.ranks)}" if request.ranks else ""
    return f'size="large" needs an input of at least {LARGE.start} elements, and none is drawn for {operator}{at_rank}.'


def _either(options: Iterable[object] | None) -> str:
    return " or ".join(map(str, options or ()))


def _all(options: Iterable[object]) -> str:
    return ", ".join(map(str, options)) or "none"
