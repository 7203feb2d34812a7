"""Find the releases in which a defect began and ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis_onnx.case import Case
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.verdict import FINDINGS, Verdict
from onnxfuzz.runtime.releases import RELEASE, release_key
from onnxfuzz.triage.worst import worst_trial

# In place of a verdict, for a release that cannot be installed or loaded on this machine.
UNAVAILABLE = "unavailable"


class Probe(NamedTuple):
    """What one release does with the case."""

    verdict: str
    rule: str | None = None
    kind: str = ""  # of the expectation, which follows the release's own schemas
    detail: str = ""

    @property
    def fails(self) -> bool:
        return self.verdict in FINDINGS


@dataclass
class History:
    probes: dict[str, Probe]  # oldest first
    first_failing: str | None = None
    last_failing: str | None = None
    last_good: str | None = None  # the newest release before `first_failing` that shows the defect absent
    fixed_in: str | None = None

    @property
    def introduced_in(self) -> str | None:
        """Known only when an earlier release runs the case and is free of the defect."""
        return self.first_failing if self.last_good else None

    @property
    def record(self) -> dict[str, Any]:
        ends = ("introduced_in", "fixed_in", "first_failing", "last_failing", "last_good")
        verdicts = {release: found.verdict for release, found in self.probes.items()}
        return {"verdicts": verdicts, **{name: getattr(self, name) for name in ends}}


def probe(harness: Harness, cases: Sequence[Case]) -> Probe:
    trial = worst_trial(harness, cases, check_names=False)
    detail = trial.happened if trial.judgement.is_finding or trial.verdict == Verdict.UNSUPPORTED else ""
    return Probe(trial.verdict, trial.judgement.rule, trial.expectation.kind, detail)


def releases_between(releases: Sequence[str], oldest: str | None, newest: str | None) -> list[str]:
    """Both ends count, and `1.24` as the newer end covers its patch releases."""
    for bound in filter(None, (oldest, newest)):
        if not RELEASE.fullmatch(bound):
            raise OnnxfuzzError(f"{bound!r} is not a release such as 1.24.4.")
    low = release_key(oldest) if oldest else ()
    high = release_key(newest)[: newest.count(".") + 1] if newest else ()
    chosen = [each for each in releases if low <= release_key(each) and release_key(each)[: len(high)] <= high]
    if not chosen:
        span = f"from {oldest or 'the first'} to {newest or 'the last'}"
        raise OnnxfuzzError(f"There is no release {span}. This Python can install {', '.join(releases)}.")
    return chosen


def latest_patches(releases: Sequence[str]) -> set[str]:
    return set({release_key(release)[:2]: release for release in releases}.values())


class Bisection:
    """Walks back from the newest release to the last that fails, then halves the way to the first.

    A defect can be fixed and come back, so halving alone could name a fix that did not last.
    """

    def __init__(self, releases: Sequence[str], try_release: Callable[[str], Probe]) -> None:
        self._releases, self._try_release = list(releases), try_release
        self._probes: dict[str, Probe] = {}

    def history(self, landmarks: set[str]) -> History:
        """The walk visits only `landmarks`. The releases between them are tried where the answer lies."""
        releases = self._releases
        failing = next((each for each in reversed(releases) if each in landmarks and self._probe(each).fails), None)
        if failing is None:
            return History(self._tried())
        fixed_in = None
        for release in releases[releases.index(failing) + 1 :]:
            if self._probe(release).fails:
                failing = release
            elif _shows_absence(self._probe(release), self._probe(failing)):
                fixed_in = release
                break
        last_good, first_failing = self._beginning(failing)
        return History(self._tried(), first_failing, failing, last_good, fixed_in)

    def try_all(self) -> None:
        for release in self._releases:
            self._probe(release)

    def _beginning(self, failing: str) -> tuple[str | None, str]:
        defect = self._probe(failing)
        good: str | None = None
        older = self._releases[: self._releases.index(failing)]
        while older:
            if all(release in self._probes for release in older):
                at = len(older) - 1
            else:
                # Many defects are older than every wheel, which one probe of the oldest settles.
                at = 0 if older[0] == self._releases[0] else len(older) // 2
            found = self._probe(older[at])
            if found.verdict == UNAVAILABLE:
                del older[at]
            elif _shows_defect(found, defect):
                failing, older = older[at], older[:at]
            else:
                good = older[at] if _shows_absence(found, defect) and _same_case(found, defect) else None
                older = older[at + 1 :]
        return good, failing

    def _probe(self, release: str) -> Probe:
        if release not in self._probes:
            self._probes[release] = self._try_release(release)
        return self._probes[release]

    def _tried(self) -> dict[str, Probe]:
        return {release: self._probes[release] for release in self._releases if release in self._probes}


def _shows_defect(found: Probe, defect: Probe) -> bool:
    """An older release's refusal, right or wrong, is not the crash or the wrong result that came later."""
    if found.verdict in (Verdict.REFUSED_VALID, Verdict.WRONG_ERROR):
        return found.verdict == defect.verdict
    return found.fails


def _shows_absence(found: Probe, defect: Probe) -> bool:
    if found.verdict == Verdict.UNCHECKED:
        return defect.verdict not in (Verdict.WRONG_RESULT, Verdict.HANG)
    return found.verdict in (Verdict.MATCH, Verdict.REJECTED, Verdict.WRONG_ERROR)


def _same_case(found: Probe, defect: Probe) -> bool:
    """A release whose schema lacks one of the case's attributes or inputs rejects it for that."""
    return found.verdict == Verdict.MATCH or (found.kind, found.rule) == (defect.kind, defect.rule)
