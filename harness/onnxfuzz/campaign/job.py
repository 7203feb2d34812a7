"""What a job does: fuzz a slice, or triage a suspect. It keeps its workers and its engine between them."""

import time
from contextlib import suppress
from functools import cached_property
from itertools import islice
from random import Random

from hypothesis_onnx.case import Case
from hypothesis_onnx.generation.graphs.parts import is_composite
from onnxfuzz.campaign.damping import Damper
from onnxfuzz.campaign.intake import Intake
from onnxfuzz.campaign.plan import Inquiry, Plan, Slice, SliceResult, Triaged
from onnxfuzz.campaign.slices import JobState, SliceRunner
from onnxfuzz.engines.choice import new_engine
from onnxfuzz.engines.engine import Engine
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.runtime.declared_operators import load_declarations
from onnxfuzz.store.casefile import CaseFileError, parse_case
from onnxfuzz.store.public_cases import PublicReports
from onnxfuzz.triage.comparison import FIXED, REGRESSED, OnlyFailingOn
from onnxfuzz.triage.confirm import first_failure, triage
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.ledger import Step, Suspect
from onnxfuzz.triage.variants import failing_without, worse_form
from onnxfuzz.triage.witness import Witness, is_regression

# These seldom depend on what a process has run before.
_STATELESS = (Verdict.WRONG_RESULT, Verdict.ACCEPTED_INVALID, Verdict.REFUSED_VALID, Verdict.WRONG_ERROR)


class Job:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        for source in plan.runtime.declared:  # a spawned process has not loaded them
            load_declarations(source)
        # A breakpoint fires once, so blocks that triage reached would be lost to the campaign.
        self._tested = Witness(plan.runtime, plan.memory)
        self._earlier = Witness(plan.earlier, plan.memory) if plan.earlier else None
        other = self._earlier.first if self._earlier else None
        records_blocks = plan.guided or plan.count_blocks
        harness = Harness(plan.runtime, memory=plan.memory, coverage=True) if records_blocks else self._tested.first
        intake = Intake(harness, Random(plan.seed), repeatable=plan.repeatable)
        self._state = JobState(plan, harness, other, Damper(Random(plan.seed)), intake)

    @cached_property
    def _engine(self) -> Engine:
        plan = self.plan
        return new_engine(plan.engine, plan.seed, plan.targets, plan.families, plan.folder, repeatable=plan.repeatable)

    @cached_property
    def _public(self) -> PublicReports:
        return PublicReports(self._tested.first)

    def runner(self, work: Slice) -> SliceRunner:
        if not self.plan.repeatable:
            self._state.knowledge.update(work.knowledge)
        return SliceRunner(self._state, work)

    def fuzz(self, work: Slice) -> SliceResult:
        engine, runner = self._engine, self.runner(work)
        if not work.index:
            runner.judge_patiently(work.target, self.plan.families.first_cases)
        runtime = self.plan.runtime
        runner.replay([each for each in _parsed(work.stored) if not runtime.why_not_for(each)])
        for text, number in work.leads:
            for case in _parsed([text]):
                runner.add_with_number(work.target, case, number)
        engine.fuzz(runner, work.target, work.tapes, _parsed(work.seeds))
        return runner.result()

    def triage(self, inquiry: Inquiry) -> Triaged:
        self._state.history.clear()
        began, harness, suspect = time.perf_counter(), self._tested.first, inquiry.suspect
        finding, failure, is_abandoned = None, None, False
        try:
            finding, failure = self._take_step(inquiry)
        except (OnnxfuzzError, OSError):
            raise
        except Exception as error:  # it must cost neither the campaign nor the failure
            harness.note_fault(suspect.symptom.subject, error)
            is_abandoned = True
        further = Suspect.of(failure, suspect.change)._replace(luck=0.0) if failure else None
        faults, harness.faults = harness.faults, {}
        return Triaged(finding, further, time.perf_counter() - began, faults, harness.worker.checks_off, is_abandoned)

    def _take_step(self, inquiry: Inquiry) -> tuple[Finding | None, Trial | None]:
        """Its finding, and another failure that it came upon."""
        suspect = inquiry.suspect
        if inquiry.step is Step.CHECK:
            return None, failing_without(self._harness_for(suspect), suspect.case, inquiry.known_needs)
        if inquiry.step is Step.LOOK:
            return None, first_failure(self._tested.first, suspect.case, suspect.history)
        finding = self._finding(inquiry)
        return finding, self._beside(finding, inquiry) if finding and inquiry.step is Step.NEW else None

    def _beside(self, finding: Finding, inquiry: Inquiry) -> Trial | None:
        """A worse form of a new finding, or a second defect of its suspect that shrinking left behind."""
        suspect = inquiry.suspect
        worse = None if suspect.change else worse_form(self._tested.first, finding)
        if worse or not finding.traits or finding.ops != suspect.case.operators:
            return worse
        return failing_without(self._harness_for(suspect), suspect.case, [finding.traits])

    def _finding(self, inquiry: Inquiry) -> Finding | None:
        suspect = inquiry.suspect
        hasty = suspect.symptom.verdict in _STATELESS and not (self.plan.repeatable or inquiry.source)
        finding = triage(self._harness_for(suspect), suspect.case, suspect.history, inquiry.effort, hasty=hasty)
        if finding is None and suspect.symptom.verdict in FATAL and not suspect.change:
            others = islice(self._tested.several, 1, None)  # they have other addresses
            finding = next(filter(None, (triage(each, suspect.case, (), inquiry.effort) for each in others)), None)
        if finding is None or suspect.change == FIXED:
            return finding
        if finding.verdict == Verdict.WRONG_RESULT and not is_composite(finding.case):
            # Two cases can need the same and yet run other code.
            finding.tell_apart(sorted(self._tested.footprint(finding.case)))
        # Both runtimes have run out of time on this one already, and would take seconds to do so again.
        hangs_on_both = finding.verdict == Verdict.HANG and not suspect.change and inquiry.step is not Step.RECHECK
        if self._earlier and not hangs_on_both and is_regression(finding.case, self._earlier, self._tested):
            finding.regressed = True
            finding.tell_apart(REGRESSED)
        finding.report = self._public.report_of(finding)
        return finding

    def _harness_for(self, suspect: Suspect) -> Harness:
        if not (self._earlier and suspect.change):
            return self._tested.first
        pair = (self._tested.first, self._earlier.first)
        return OnlyFailingOn(*(pair if suspect.change == REGRESSED else pair[::-1]))

    @property
    def _harnesses(self) -> list[Harness]:
        return [self._state.harness, *self._tested.harnesses, *(self._earlier.harnesses if self._earlier else ())]

    def close(self) -> None:
        for harness in self._harnesses:
            harness.close()

    def abort(self) -> None:
        """Like `close`, but safe while the job is at work."""
        for harness in self._harnesses:
            harness.worker.abort()


def _parsed(texts: list[bytes]) -> list[Case]:
    cases = []
    for text in texts:
        with suppress(CaseFileError):  # a damaged seed costs only its coverage
            cases.append(parse_case(text).case)
    return cases
