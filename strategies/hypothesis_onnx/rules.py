"""Rules: named conditions that a call must meet, and the ones that many operators share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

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
    """

    name: str
    holds: Callable[[Call], object]
    source: str
    errors: tuple[Error, ...] = ()
    since: int = 1
    until: int = 1 << 30


@dataclass(frozen=True, slots=True)
class Assumption(Rule):
    """A call for which `holds` is false is unspecified: the runtime may refuse it or return anything, safely."""


def excused(when: Callable[[Call], object], *rules: Rule) -> list[Rule]:
    """`rules`, which are only assumptions `when` breaking them is harmless, as when no element is read."""

    def harmless(rule: Rule) -> Assumption:
        return Assumption(
            f"{rule.name}-harmless",
            lambda call: not when(call) or rule.holds(call),
            rule.source,
            since=rule.since,
            until=rule.until,
        )

    return [each for rule in rules for each in ((rule,) if isinstance(rule, Assumption) else (harmless(rule), rule))]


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
    """Input `index`, if it is there, is a scalar. Runtimes commonly take one element of any rank as well."""
    return (
        Rule(
            f"{name}-single",
            lambda call: (tensor := call.optional(index)) is None or tensor.size == 1,
            f"{name} holds one value.",
        ),
        Assumption(
            f"{name}-scalar",
            lambda call: (tensor := call.optional(index)) is None or tensor.ndim == 0,
            f"{name} is a scalar.",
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
    """Attributes that the spec describes only for 0 and 1."""
    return Assumption(
        "flag-values",
        lambda call: all(call.attrs.get(name, 0) in (0, 1) for name in attributes),
        f"The spec gives a meaning only to 0 and 1 for {', '.join(attributes)}.",
    )


INPUTS_BROADCAST = Rule(
    "inputs-broadcast",
    lambda call: broadcast(*[each.shape for each in call.inputs if each is not None]) is not None,
    "The shapes of the inputs broadcast together, as in NumPy.",
)
