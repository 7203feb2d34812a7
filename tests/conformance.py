"""What test_operators.py demands of each operator, and the defects of the pinned runtime that it accepts.

Each file in known_defects/ is a shrunk case of one defect. It accounts for a refusal in the same words. It accounts for
a wrong result only if the failing case has every trait that the shrunk one kept, such as an attribute or a type.

Usage: python tests/conformance.py [OPERATOR ...]

That removes the cases which no longer fail, and adds one for each failure that none accounts for. Check each new case
against the spec before you commit it: a wrong reference looks just the same.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
from planting import is_caught, tensors_in

from hypothesis_onnx.case import Settings
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.expectation import NoReferenceError, concrete
from hypothesis_onnx.generation.calls import draw_call, draw_deliveries
from hypothesis_onnx.results import Satisfying
from onnxfuzz.harness import PATIENT, QUICK, Harness
from onnxfuzz.oracle.verdict import Verdict, judge_outputs
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.store.casefile import case_text, read_case
from onnxfuzz.targets.cpus import SATURATION
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.traits import traits

KNOWN_DEFECTS = Path(__file__).with_name("known_defects")
TESTED_CASES, RECORDED_CASES = 40, 200
# The others are about memory safety, which no reference decides and which this repository holds no cases of.
DISAGREEMENTS = (Verdict.WRONG_RESULT, Verdict.REFUSED_VALID)
_SHRINKING_EFFORT = 1500


class KnownDefects:
    def __init__(self, harness):
        self.stale = []
        self._traits = defaultdict(list)
        for path in sorted(KNOWN_DEFECTS.glob("*.json")):
            trial = harness.examine(read_case(path).case, fresh=False)
            if trial.verdict in DISAGREEMENTS:
                self.add(trial)
            else:
                self.stale.append(path)

    def add(self, trial):
        needs = traits((trial.culprit or trial).case) if trial.verdict == Verdict.WRONG_RESULT else frozenset()
        self._traits[trial.signature].append(needs)

    def account_for(self, trial):
        has = traits((trial.culprit or trial).case)
        # A machine without VNNI shows this documented deviation, which the harness tells from any other defect.
        return trial.cause == SATURATION or any(needs <= has for needs in self._traits[trial.signature])


def drawn_trials(harness, operator, count=TESTED_CASES):
    choices = Choices(Random(operator).random)
    with np.errstate(all="ignore"):
        calls = (draw_call(choices, operator, harness.catalogue) for _ in range(count))
        cases = [call.to_case(draw_deliveries(choices, len(call.inputs)), Settings()) for call in calls]
    return harness.trials(Encoded.all_of(cases), QUICK._replace(seconds=PATIENT.seconds))


def new_defects(harness, trials, known):
    """A shrunk finding for each disagreement that no known defect accounts for."""
    for trial in trials:
        if trial.verdict in DISAGREEMENTS and not known.account_for(trial) and only_disagrees(harness, trial.case):
            finding = triage(harness, trial.case, (), _SHRINKING_EFFORT)
            if finding and only_disagrees(harness, finding.case):
                yield finding


def only_disagrees(harness, case):
    """Whether a case is wrong or refused with no sign of stray or unwritten memory, on either side of its tensors."""
    guarded = (replace(case, settings=case.settings._replace(guard=side)) for side in ("after", "before"))
    trials = (harness.examine(each, fresh=False) for each in guarded)
    return all(trial.verdict in DISAGREEMENTS and not trial.outcome.unstable for trial in trials)


def complaint(harness, operator, known):
    """The first thing that is wrong with an operator's valid cases, or None."""
    trials = drawn_trials(harness, operator)
    faults, harness.faults = harness.faults, {}
    if faults:
        return "".join(faults.values())
    ran = [trial for trial in trials if trial.expectation.outputs and trial.outcome.outputs is not None]
    matched = [trial for trial in ran if trial.verdict == Verdict.MATCH]
    if any(map(_contradicts_itself, matched)):
        return "The example of a right result fails the reference's own check."
    wrong = sum(trial.verdict == Verdict.WRONG_RESULT for trial in ran)
    if wrong > 2 * len(matched):
        return f"{wrong} of {len(ran)} results are wrong: suspect the reference."
    for found in new_defects(harness, trials, known):
        return f"{found.signature}\n{found.case!r}\nExpected: {found.expected}\nHappened: {found.happened}"
    has_elements = any(each.size for trial in ran for each in tensors_in(trial.outcome.outputs))
    if has_elements and declarations()[operator].deterministic and not any(is_caught(trial, 0.1) for trial in matched):
        return "An error of 10% in every output goes unnoticed."
    return None


def _contradicts_itself(trial):
    results = trial.expectation.outputs
    if not any(type(each) is Satisfying for each in results):
        return False
    with np.errstate(all="ignore"):
        try:
            return judge_outputs(trial.case, results, Outcome(list(map(concrete, results)))).is_finding
        except NoReferenceError:
            return False


def record(harness, operators):
    known = KnownDefects(harness)
    KNOWN_DEFECTS.mkdir(exist_ok=True)
    for path in known.stale:
        path.unlink()
        print(f"removed {path.name}")
    for operator in operators:
        for finding in new_defects(harness, drawn_trials(harness, operator, RECORDED_CASES), known):
            known.add(harness.examine(finding.case, fresh=False))
            (KNOWN_DEFECTS / f"{finding.id}.json").write_text(case_text(finding.case, finding.record))
            print(f"added {finding.id}.json: {finding.signature}", flush=True)


if __name__ == "__main__":
    with Harness() as running:
        record(running, running.catalogue.select(sys.argv[1:]) or running.catalogue.operators)
