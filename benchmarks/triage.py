"""Whether triage loses failures, and whether a defect is what one fix cures. Later releases say what was cured when.

python benchmarks/triage.py lost DIR [CASES]   # a campaign on 1.22.1, beside every raw failure of the same cases
python benchmarks/triage.py mixed DIR          # the defects of any campaign on 1.22.1
"""

import os
import pickle
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from onnxfuzz.campaign.suspects import SuspectPicker
from onnxfuzz.cli import main as command_line
from onnxfuzz.harness import GRAPHS, QUICK, Harness
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.runtime.resolve import resolve_runtime
from onnxfuzz.store.records import read_finding
from onnxfuzz.triage.defects import defects_of

OLD, LATER = "1.22.1", ("1.24.4", "1.27.0", "1.32.0")
BUDGET = QUICK._replace(seconds=0.1, heap=None, thorough=True, blaming=False)


@cache
def harness(release):
    return Harness(resolve_runtime(release))


def cure(case):
    """The first release from which on the case is no finding."""
    cured = "never"
    for release in reversed(LATER):
        if harness(release).examine(case, BUDGET, fresh=False).judgement.is_finding:
            break
        cured = release
    return cured


def class_of(case, verdict):
    # What lies beside a tensor decides between a crash and an access out of bounds.
    return case.operators[0] if len(case.nodes) == 1 else GRAPHS, "fatal" if verdict in FATAL else verdict, cure(case)


def record_raw_failures(folder):
    """Jobs are forked, so they inherit this. It sees each failure before triage has any say."""
    consider = SuspectPicker.consider

    def recording(self, trial, *arguments):
        with open(folder / f"raw-{os.getpid()}.pickle", "ab") as file:
            pickle.dump(((trial.culprit or trial).case, trial.verdict), file)
        consider(self, trial, *arguments)

    SuspectPicker.consider = recording


def raw_failures(folder):
    for path in folder.glob("raw-*.pickle"):
        with open(path, "rb") as file, suppress(EOFError):
            while True:
                yield pickle.load(file)


def findings_in(folder):
    return [read_finding(path) for path in sorted((folder / "findings").glob("*.json"))]


def lost(folder, cases="200000"):
    if not folder.exists():
        folder.mkdir(parents=True)
        record_raw_failures(folder)
        options = ["--runtime", OLD, "--no-guidance", "--seed", "7", "--cases", cases]
        sys.argv[1:] = ["run", *options, "--quiet", "--out", str(folder)]
        with suppress(SystemExit):
            command_line()
    raw, waited = Counter(), set()
    for case, verdict in raw_failures(folder):
        trial = harness(OLD).examine(case, BUDGET, fresh=False)
        if trial.verdict == Verdict.HANG and not trial.deadlocked:
            # A slow case is no hang, and telling them apart takes seconds, so each signature gets one try.
            trial = None if trial.signature in waited else harness(OLD).examine(case)
            waited.add(trial and trial.signature)
        if trial and (trial.verdict == verdict or {trial.verdict, verdict} <= set(FATAL)):
            raw[class_of(case, verdict)] += 1
    stored = {class_of(each.case, each.verdict) for each in findings_in(folder)}
    for missing in sorted(raw.keys() - stored):
        print("lost", *missing, raw[missing])
    kept = len(raw.keys() & stored)
    print(f"{raw.total():,} failures that repeat, in {len(raw)} classes; {kept} stored ({kept / len(raw):.1%})")


def mixed(folder):
    several = [defect for defect in defects_of(findings_in(folder)) if len(defect.findings) > 1]
    mixing = 0
    for defect in several:
        by_cure = defaultdict(list)
        for finding in defect.findings:
            by_cure[cure(finding.case)].append(finding.id)
        if len(by_cure) > 1:
            mixing += 1
            print("mixed", defect.id, {release: len(ids) for release, ids in by_cure.items()})
    print(f"{mixing} of {len(several)} defects with several findings mix cures ({mixing / len(several):.1%})")


if __name__ == "__main__":
    {"lost": lost, "mixed": mixed}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
