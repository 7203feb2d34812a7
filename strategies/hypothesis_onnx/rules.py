"""Rules: named conditions that a call must meet, and the ones that many operators share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

from hypothesis_onnx.call import Call
from hypothesis_onnx.shapes import broadcast


class Error(NamedTuple):
    """A refusal: a fragment of its message, and its status where the contract fixes one."""

    fragment: str
    status: str | None = None

    def matches(self, status: str, message: str) -> bool:
        return self.fragment in message and self.status in (None, status)


@dataclass(frozen=True, slots=True)
class Rule:
    """A call for which `holds` is false is invalid.

    Rules are checked in order, so each may assume that those before it hold. `source` says what the spec or the
    kernel's contract demands. With no `errors`, any deliberate refusal is right. `since` and `until` bound the
    operator's version, inclusive.

    A breach is `lenient` if it is harmless, so that a runtime which lets it pass is merely lenient. That is still a
    finding, ranked last. A function says of each call whether its breach is harmless.
    """

    name: str
    holds: Callable[[Call], object]
    source: str
    errors: tuple[Error, ...] = ()
    since: int = 1
    until: int = 1 << 30
    lenient: bool | Callable[[Call], object] = False

    def is_lenient_for(self, call: Call) -> bool:
        return bool(self.lenient(call) if callable(self.lenient) else self.lenient)


@dataclass(frozen=True, slots=True)
class Assumption(Rule):
    """A call for which `holds` is false is unspecified: the runtime may refuse it or return anything, safely.

    Where such a call can only mean one of a few others, `readings` lists the attributes of those. A result must then
    be right for one of them.
    """

    readings: Callable[[Call], list[dict[str, Any]]] | None = None


@dataclass(frozen=True, slots=True)
class Doubt(Rule):
    """A call for which `holds` is false is valid on the reference's reading of the spec, and the spec has another.

    Its results are compared as usual. A wrong result or a refusal is a `doubtful` finding, ranked last.
    """


@dataclass(frozen=True, slots=True)
class Refusable(Doubt):
    """As `Doubt`, but a refusal is right: the spec's formula gives a result, yet nothing says that it must be taken."""


def excused(when: Callable[[Call], object], *rules: Rule) -> list[Rule]:
    """`rules`, whose breach is lenient `when` it is harmless, as when no element is read."""

    def with_excuse(rule: Rule) -> Rule:
        return replace(rule, lenient=lambda call: rule.is_lenient_for(call) or when(call))

    return [with_excuse(rule) for rule in rules]


def is_empty(call: Call) -> bool:
    """Whether the first input has no elements, so that a kernel may return before it checks anything."""
    return not call[0].size


def rank_between(index: int, low: int, high: int = 1 << 30, *, name: str, errors: tuple[Error, ...] = ()) -> Rule:
    """Input `index`, if it is there, has a rank from `low` to `high`."""
    wanted = f"{low}" if low == high else f"at least {low}" if high == 1 << 30 else f"{low} to {high}"
    return Rule(
        f"{name}-rank",
        lambda call: (tensor := call.optional(index)) is None or low <= tensor.ndim <= high,
        f"The rank of {name} is {wanted}.",
        errors,
    )


def has_rank(index: int, rank: int, *, name: str) -> Rule:
    return rank_between(index, rank, rank, name=name)


def has_shape(index: int, shape: Callable[[Call], tuple[int, ...]], *, name: str, described: str) -> Rule:
    """Input `index`, if it is there, has the shape that the rest of the call implies."""
    return Rule(
        f"{name}-shape",
        lambda call: (tensor := call.optional(index)) is None or tensor.shape == shape(call),
        f"The shape of {name} is {described}.",
    )


def single_value(index: int, *, name: str) -> tuple[Rule, Rule]:
    """Input `index`, if it is there, is a scalar. Taking one element of another rank is lenient."""
    return (
        Rule(
            f"{name}-single",
            lambda call: (tensor := call.optional(index)) is None or tensor.size == 1,
            f"{name} holds one value.",
        ),
        Rule(
            f"{name}-scalar",
            lambda call: (tensor := call.optional(index)) is None or tensor.ndim == 0,
            f"{name} is a scalar.",
            lenient=True,
        ),
    )


def axis_in_range(
    attribute: str = "axis", *, index: int = 0, extra: int = 0, default: int = 0, errors: tuple[Error, ...] = ()
) -> Rule:
    """The attribute names an axis of input `index`, or of a result with `extra` more axes."""

    def holds(call: Call) -> bool:
        rank = call[index].ndim + extra
        return bool(-rank <= call.attr(attribute, default) < rank)

    rank = f"r + {extra}" if extra else "r"
    return Rule(f"{attribute}-range", holds, f"{attribute} lies in [-({rank}), {rank} - 1] for rank r.", errors)


def one_of(attribute: str, *allowed: object, errors: tuple[Error, ...] = ()) -> Rule:
    return Rule(
        f"{attribute}-known",
        lambda call: attribute not in call.attrs or call.attrs[attribute] in allowed,
        f"{attribute} is one of {', '.join(map(str, allowed))}.",
        errors,
    )


def flags(*attributes: str) -> Assumption:
    """Attributes that the spec describes only for 0 and 1. Another value may be refused, or read as either."""

    def readings(call: Call) -> list[dict[str, Any]]:
        odd = [name for name in attributes if call.attrs.get(name, 0) not in (0, 1)]
        return [call.attrs | dict(zip(odd, values)) for values in product((1, 0), repeat=len(odd))]

    return Assumption(
        "flag-values",
        lambda call: all(call.attrs.get(name, 0) in (0, 1) for name in attributes),
        f"The spec gives a meaning only to 0 and 1 for {', '.join(attributes)}.",
        readings=readings,
    )


INPUTS_BROADCAST = Rule(
    "inputs-broadcast",
    lambda call: broadcast(*[each.shape for each in call.inputs if each is not None]) is not None,
    "The shapes of the inputs broadcast together, as in NumPy.",
)
