"""A family is one way of making cases that has a target of its own, such as graphs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from hypothesis_onnx.case import Case
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.schemas.catalogue import NO_KERNEL, Catalogue


@dataclass(frozen=True)
class Aim:
    """Which cases reach some source files, as a survey has learnt it."""

    patterns: tuple[str, ...]  # that name the files
    points: bytes  # of their code, as uint32
    other_points: bytes  # those that are not in a kernel's file
    focus: tuple[str, ...] = ()  # the operators around which families draw
    shares: tuple[tuple[str, float], ...] = ()  # by target. With none, every target has its usual share
    tapes: tuple[tuple[str, bytes], ...] = ()  # each with its family


@dataclass(frozen=True)
class Scope:
    """What the user asked to fuzz."""

    operators: tuple[str, ...] = ()  # all, if empty
    families: tuple[str, ...] = ()  # the names of those that get all the time, if any
    model: Path | None = None
    memory: int = 0  # the cap, which may allow outputs past 2**31 elements
    cpus: tuple[str, ...] = ()  # those that share every target, if the user named any
    lower_cpus: tuple[str, ...] = ()  # otherwise, the levels that get a share of their own
    aim: Aim | None = None


class Drawn(NamedTuple):
    case: Case
    meant_valid: bool = False
    kernel: int = NO_KERNEL
    # How many ordinary cases it counts for in a slice. A costlier one is judged at once, and then let go.
    cost: int = 1


class Family(ABC):
    name: ClassVar[str]  # of its target, and of the option that gives it all the time
    share: ClassVar[float]  # of a campaign that names no family
    joins_chosen_operators: ClassVar[bool] = True  # whether it keeps that share under `--ops`
    starts_late: ClassVar[bool] = False  # whether it is slow to start, so that some operators run first

    def __init__(self, scope: Scope, catalogue: Catalogue) -> None:
        self.scope, self.catalogue = scope, catalogue
        self.operators = list(scope.operators) or catalogue.operators

    @property
    def has_cases(self) -> bool:
        return True

    @abstractmethod
    def draw(self, choices: Choices, further: Choices) -> list[Drawn]:
        """`choices` make the first case, and `further` its mutants or reruns."""

    def near(self, case: Case, choices: Choices) -> list[Drawn]:
        """Neighbours of one of its cases that reached new native code."""
        return self.draw(choices, choices)

    def could_give(self, case: Case) -> bool:
        """Whether a stored finding is one that this family would look for."""
        return not self.scope.operators or not set(self.scope.operators).isdisjoint(case.operators)
