"""A case that has been run and judged."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hypothesis_onnx.case import Case
from hypothesis_onnx.expectation import Expectation
from onnxfuzz.oracle import explain
from onnxfuzz.oracle.verdict import Judgement, Verdict
from onnxfuzz.runtime.outcome import Outcome


@dataclass
class Trial:
    case: Case
    expectation: Expectation
    outcome: Outcome
    judgement: Judgement
    culprit: "Trial | None" = None  # of a graph: the one node that fails by itself, whose judgement this is

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    @property
    def timed_out(self) -> bool:
        return bool(self.outcome.death and self.outcome.death.timed_out)

    @property
    def deadlocked(self) -> bool:
        return bool(self.outcome.death and self.outcome.death.deadlocked)

    @property
    def site(self) -> int | None:
        """Where in the runtime's library a fault happened. A time-out strikes anywhere, so it has none."""
        death = self.outcome.death
        if death is None:
            return next(iter(self.outcome.stack), None)
        return None if death.timed_out else death.site

    @cached_property
    def signature(self) -> str:
        """Names the failure in the same words on every build."""
        if self.culprit:
            return self.culprit.signature
        blamed = self.judgement.blamed and f", by {self.judgement.blamed}"
        return f"{'+'.join(sorted(self.case.operators))}: {self.verdict}: {self.cause}{blamed}"

    @property
    def cause(self) -> str:
        return self.judgement.rule or self.judgement.detail

    def fails_as(self, other: "Trial") -> bool:
        """In the same way, and with no more excuse."""
        mine, theirs = self.judgement, other.judgement
        has_excuse = mine.lenient > theirs.lenient or mine.doubtful > theirs.doubtful
        # A result that was checked by a sample is checked whole once it is small.
        causes = {each.cause.removeprefix("oversized ") for each in (self, other)}
        return (
            self.verdict == other.verdict
            and len(causes) == 1
            and self.outcome.access == other.outcome.access
            and not has_excuse
        )

    @property
    def expected(self) -> str:
        if self.culprit:
            is_part = self.culprit.case.nodes != self.case.nodes
            alone = f"of {self.culprit.case.operators[0]} alone" if is_part else "in a plainer session"
            return f"{alone}: {self.culprit.expected}"
        with np.errstate(all="ignore"):
            return explain.expected_text(self.expectation, self.judgement)

    @property
    def happened(self) -> str:
        if self.culprit:
            return self.culprit.happened
        return explain.happened_text(self.outcome, self.judgement)
