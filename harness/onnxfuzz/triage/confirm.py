"""Turn a suspicion into a finding, or drop it."""

from collections.abc import Sequence
from dataclasses import replace

from hypothesis_onnx.case import Case
from hypothesis_onnx.model_file import file_of
from onnxfuzz.harness import PATIENT, QUICK, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.targets.malformed_file import malformed_file_of
from onnxfuzz.triage.file_shrinking import best_form, shrunk_file
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.hangs import budget_to_confirm
from onnxfuzz.triage.machines import on_this_machine, placed
from onnxfuzz.triage.shrink import Shrinker

# A hang is confirmed at length only once, after shrinking.
_FIRST_LOOK = QUICK._replace(seconds=0.25, heap=None, thorough=True, blaming=False)
_SECOND_LOOK = QUICK._replace(thorough=True, blaming=False)


def triage(
    harness: Harness, case: Case, history: Sequence[Case], effort: int, *, hasty: bool = False
) -> Finding | None:
    """Shrink a case and confirm it in a fresh worker. `history` ran before it, in the process where it failed.

    A `hasty` triage starts in the process as it is, which saves a fork, and starts again if that comes to nothing.
    """
    if hasty and (trial := _first_look(harness, case, fresh=False)) and (finding := _shrunk(harness, trial, effort)):
        return finding
    trial = first_failure(harness, case, history)
    return _shrunk(harness, trial, effort) if trial else None


def _shrunk(harness: Harness, trial: Trial, effort: int) -> Finding | None:
    trial = on_this_machine(harness, best_form(harness, trial.culprit or trial))
    is_file = bool(malformed_file_of(trial.case))
    shrunk = shrunk_file(harness, trial, effort) if is_file else Shrinker(harness, trial, effort).shrink()
    if (
        not is_file
        and trial.verdict == Verdict.WRONG_RESULT
        and harness.examine(shrunk.case, _SECOND_LOOK, fresh=False).outcome.unstable
    ):
        # Quick runs take unwritten memory for wrong values, so shrinking has strayed to another defect.
        shrunk = Shrinker(harness, trial, effort, thorough=True).shrink()
    # What is stored must fail when it is replayed, so it gets a replay's limits where they can matter.
    confirmed = None
    for each in (shrunk,) if shrunk is trial else (shrunk, trial):
        alone = harness.examine(each.case, budget_to_confirm(each))
        if alone.judgement.is_finding:
            steady = _is_steady(harness, alone)
            confirmed = alone if steady or not confirmed else confirmed
            if steady:
                break
    if confirmed is None:
        return None
    confirmed, only_on = placed(harness, confirmed.culprit or confirmed)
    finding = Finding.of(confirmed, harness.runtime, within_padding=_stays_in_padding(harness, confirmed))
    finding.only_on = only_on
    return finding


def first_failure(harness: Harness, case: Case, history: Sequence[Case]) -> Trial | None:
    """The case failing in a fresh worker: alone, or after as little of its history as it needs."""
    return _first_look(harness, case, fresh=True) or _with_history(harness, case, history)


def _first_look(harness: Harness, case: Case, *, fresh: bool) -> Trial | None:
    trial = harness.examine(
        case, PATIENT if file_of(case) and not malformed_file_of(case) else _FIRST_LOOK, fresh=fresh
    )
    return trial if trial.judgement.is_finding else None


def _is_steady(harness: Harness, trial: Trial) -> bool:
    """Whether a verdict repeats. One that depends on what lies on the stack makes a poor reproducer."""
    spins = trial.verdict == Verdict.HANG and not trial.deadlocked
    return spins or harness.examine(trial.case, fresh=False).verdict == trial.verdict


def _with_history(harness: Harness, case: Case, history: Sequence[Case]) -> Trial | None:
    """The failure may come from a session's earlier run, or from a heap that an earlier case damaged."""

    def failing(earlier: Sequence[Case]) -> Trial | None:
        trial = harness.examine(replace(case, earlier=tuple(earlier)), QUICK)
        return trial if trial.judgement.is_finding and trial.verdict not in (Verdict.HANG, Verdict.MEMORY) else None

    best = failing(history) if history else None
    chunk = len(history) // 2
    while best and chunk:
        earlier = best.case.earlier
        parts = (earlier[:start] + earlier[start + chunk :] for start in range(0, len(earlier), chunk))
        shorter = next(filter(None, map(failing, filter(None, parts))), None)
        best, chunk = (shorter, min(chunk, len(shorter.case.earlier) // 2)) if shorter else (best, chunk // 2)
    return best


def _stays_in_padding(harness: Harness, trial: Trial) -> bool:
    """Whether a fault goes away once inputs are padded as the runtime pads its own tensors.

    Only a valid case can show that. A shrunk invalid one reads little, and its larger kin read far.
    """
    if trial.verdict != Verdict.OUT_OF_BOUNDS or not trial.outcome.death or trial.expectation.kind != "valid":
        return False
    padded = replace(trial.case, settings=trial.case.settings._replace(guard="padded"))
    return trial.case.settings.guard == "after" and not harness.examine(padded).judgement.is_finding
