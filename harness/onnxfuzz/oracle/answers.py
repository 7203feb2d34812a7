"""The verdict on a case that gave several answers: from the steps of a program, or from repeated runs with threads.

Each answer is judged by itself, since threads and saving may change the order of a sum. So it makes no difference
which run is the wrong one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from hypothesis_onnx.case import Case
from hypothesis_onnx.expectation import Expectation
from hypothesis_onnx.program import may_race, run_once, with_inputs_of
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Judgement, Verdict
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.worker.protocol import UNFEEDABLE
from onnxfuzz.targets import refusals
from onnxfuzz.targets.refusals import Refusal
from onnxfuzz.targets.session_config import innermost_gist, is_limit_of_sessions

# The target of the family, and what failures that need a program are known under.
SESSIONS = "sessions"
RACE_RUNS, _LATER_RUNS = 250, 3
# The runtime gives no smaller work to its threads.
FEWEST_ELEMENTS_SHARED = 1000
# What a run on other inputs can do that would be mistaken for the program's doing.
_SPREADING = (*FATAL, Verdict.HANG, Verdict.MEMORY, Verdict.ACCEPTED_INVALID)


def repeated_for_races(trial: Trial) -> Case | None:
    """The case with many runs, if a race may hide in it or has shown. A finding is then stored with them."""
    case, outcome = trial.case, trial.outcome
    has_run = outcome.outputs is not None or (outcome.refusal and outcome.refusal.at_run)
    if case.settings.runs >= RACE_RUNS or not may_race(case) or not has_run:
        return None
    if trial.judgement.is_finding:
        worth_it = outcome.runs > 0 and not trial.culprit and not case.program
    else:
        calls_at_once = case.settings.parallel or any(step.action == "together" for step in case.program)
        worth_it = calls_at_once or case.elements >= FEWEST_ELEMENTS_SHARED or bool(outcome.refusal)
    return replace(case, settings=case.settings._replace(runs=RACE_RUNS)) if worth_it else None


def _with_one_thread(case: Case) -> Case:
    """Later runs may differ for reasons other than a race."""
    return replace(case, earlier=(), settings=case.settings._replace(threads=1, parallel=False, runs=_LATER_RUNS))


def _is_out_of_reach(refusal: Refusal) -> bool:
    return refusal.status == UNFEEDABLE or is_limit_of_sessions(refusal)


class Answers:
    def __init__(
        self,
        case: Case,
        expectation: Expectation,
        judge: Callable[[Case, Outcome], Trial],
        examine: Callable[[Case], Trial],
    ) -> None:
        """`judge` gives the trial of one answer, and `examine` runs another case."""
        self._case, self._expectation, self._judge, self._examine = case, expectation, judge, examine
        self._once = run_once(replace(case, earlier=()))
        self._blocks = b""

    def trial(self, outcome: Outcome) -> Trial:
        answers = [replace(outcome, others=(), blocks=b""), *outcome.others]
        trials = [self._trial_of(each) for each in answers]
        self._blocks = outcome.blocks + b"".join(each.blocks for each in answers)
        failing = [each for each in trials if each.judgement.is_finding] or list(self._lost_support(trials))
        # A program that was cut short has not been checked.
        chosen = next(iter(failing or [each for each in trials if each.outcome.refusal]), trials[0])
        judgement, culprit = chosen.judgement, chosen.culprit
        if failing and self._case.program:
            if simpler := culprit or self._failing_without_program():
                judgement, culprit = simpler.judgement, simpler.culprit or simpler
            elif judgement.verdict == Verdict.WRONG_RESULT:
                judgement = judgement._replace(detail=f"session {judgement.detail}")
            elif judgement.verdict == Verdict.REFUSED_VALID and chosen.outcome.refusal:
                judgement = judgement._replace(detail=innermost_gist(chosen.outcome.refusal))
        elif failing and not culprit and (single := self._run(_with_one_thread(self._case))).judgement.is_finding:
            judgement, culprit = single.judgement, single.culprit or single
        times = sum(each.outcome.times for each in failing)
        shown = replace(chosen.outcome, blocks=self._blocks, times=times, runs=sum(each.times for each in answers))
        return Trial(self._case, self._expectation, shown, judgement, culprit)

    def _trial_of(self, answer: Outcome) -> Trial:
        if answer.refusal and not answer.damage and _is_out_of_reach(answer.refusal):
            return Trial(self._once, self._expectation, answer, Judgement(Verdict.UNSUPPORTED))
        return self._judge(self._once, answer)

    def _run(self, case: Case) -> Trial:
        trial = self._examine(case)
        self._blocks += trial.outcome.blocks
        return trial

    def _lost_support(self, trials: list[Trial]) -> Iterator[Trial]:
        """A missing kernel or a stated limit is no excuse for a model that runs in a plain session."""
        for trial in trials if self._case.program and self._expectation.kind == "valid" else ():
            refusal = trial.outcome.refusal
            if trial.verdict != Verdict.UNSUPPORTED or not refusal or _is_out_of_reach(refusal):
                continue
            if refusals.CPU_FALLBACK not in refusal.message and self._run(self._once).outcome.outputs is not None:
                yield replace(trial, judgement=Judgement(Verdict.REFUSED_VALID, None, refusals.gist(refusal)))

    def _failing_without_program(self) -> Trial | None:
        if (alone := self._run(self._once)).judgement.is_finding:
            return alone
        others = (self._run(with_inputs_of(self._once, step)) for step in self._case.program if step.values)
        return next((each for each in others if each.verdict in _SPREADING), None)
