"""What ONNX Runtime says that it lacks, in modules named as the folders of `hypothesis_onnx.ops`."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from hypothesis_onnx.call import Call


@dataclass(frozen=True, slots=True)
class Limit:
    """Something that the spec allows, and that the runtime refuses on purpose.

    A call that meets it is still valid, so a result is compared with the reference. Only a refusal in these words,
    by one of these releases, is a gap.
    """

    name: str
    met_by: Callable[[Call], object]  # gets calls that meet every rule and assumption
    source: str  # what the runtime lacks, as a sentence
    says: str  # a regular expression that its refusal holds
    since: tuple[int, int] = (1, 0)  # the first release that refuses it
    lifted_in: tuple[int, int] | None = None
    unless_declared: tuple[int, ...] = ()  # a model that declares the shapes of these inputs does not meet it


_limits: defaultdict[str, list[Limit]] = defaultdict(list)


def lacks(operators: str, *limits: Limit) -> None:
    """State the limits of operators, whose names are separated by spaces."""
    for operator in operators.split():
        _limits[operator] += limits


@cache
def stated_limits() -> dict[str, list[Limit]]:
    """By operator."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return dict(_limits)
