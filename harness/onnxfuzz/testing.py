"""Tests for pytest: properties of chosen operators, and one test for each stored case."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import hypothesis
import pytest
from hypothesis import strategies as st

from hypothesis_onnx.case import Case, case_lines
from hypothesis_onnx.strategies import cases
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import QUICK, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.report.terminal import replay_command
from onnxfuzz.report.text import printable
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.baseline import Baseline
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.replay import case_paths, cases_in
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.worst import worst_trial

_FIRST_LOOK = QUICK._replace(thorough=True)

AnyPath = str | os.PathLike[str]
Test = Callable[..., None]


class FindingError(AssertionError):
    def __init__(self, finding: Finding, runtime: Runtime, stored_at: Path | None = None) -> None:
        lines = [*case_lines(finding.case), f"expected  {finding.expected}", f"happened  {finding.happened}"]
        super().__init__("\n  ".join(map(printable, [finding.signature, *lines])))
        self.finding, self.runtime, self.stored_at = finding, runtime, stored_at


@cache
def _error_class(signature: str) -> type[FindingError]:
    """Hypothesis tells failures apart by class. With one for all, it would shrink a crash into a lesser defect."""
    return type(FindingError.__name__, (FindingError,), {"__module__": __name__})


@dataclass(frozen=True)
class Checker:
    """What the `onnxfuzz` fixture gives."""

    harness: Harness
    baseline: Baseline = field(default_factory=Baseline)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"<{self.harness.runtime.title}>")

    def accepting(self, baseline: Baseline) -> "Checker":
        """A checker that accepts these findings too."""
        return Checker(self.harness, Baseline([*self.baseline.entries, *baseline.entries]))

    def cases(self, *operators: str, mutated: bool | None = None) -> st.SearchStrategy[Case]:
        """`hypothesis_onnx.cases`, from the schemas of the runtime under test."""
        return cases(*operators, mutated=mutated, catalogue=self.harness.catalogue)

    def check(self, case: Case) -> Trial:
        """Raises `FindingError` for a finding that the baseline does not accept."""
        __tracebackhide__ = True
        trial = self.harness.examine(case, _FIRST_LOOK, fresh=False)
        if self._is_new(trial):
            trial = self.harness.examine(case)
        return self._passed(trial)

    def replay(self, path: Path) -> Trial:
        """`check` for a case file or a model, as `onnxfuzz replay` judges it."""
        __tracebackhide__ = True
        with closing(ModelReader()) as models:
            return self._passed(worst_trial(self.harness, cases_in(path, models)), path)

    def _is_new(self, trial: Trial) -> bool:
        return trial.judgement.is_finding and not self.baseline.accepts(trial.signature)

    def _passed(self, trial: Trial, stored_at: Path | None = None) -> Trial:
        __tracebackhide__ = True
        faults, self.harness.faults = self.harness.faults, {}
        if self._is_new(trial):
            runtime = self.harness.runtime
            raise _error_class(trial.signature)(Finding.of(trial.culprit or trial, runtime), runtime, stored_at)
        if faults:
            raise OnnxfuzzError("A rule or a reference failed, so nothing was checked:\n" + "".join(faults.values()))
        return trial


@dataclass
class _Drawn:
    """Keeps Hypothesis from printing every element of a case that the error shows in short."""

    case: Case

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(printable(case_lines(self.case)[0]))


def _baseline(path: AnyPath | None) -> Baseline:
    return Baseline() if path is None else Baseline.read(Path(path))


def property_tests(
    *operators: str, settings: hypothesis.settings | None = None, baseline: AnyPath | None = None
) -> Test:
    """A test for each operator: every case matches its reference or fails cleanly. Assign it to a `test_` name."""
    if not operators:
        raise OnnxfuzzError('property_tests needs at least one operator, as in property_tests("MaxPool").')
    accepted = _baseline(baseline)
    parent = settings or hypothesis.settings()
    # The harness limits each case in CPU time itself, and a worker's start would look like a slow example.
    patient = [*parent.suppress_health_check, hypothesis.HealthCheck.too_slow]

    @hypothesis.settings(parent, deadline=None, suppress_health_check=patient)
    @hypothesis.given(data=st.data())
    def test_operator(onnxfuzz: Checker, operator: str, data: st.DataObject) -> None:
        drawn = data.draw(onnxfuzz.cases(operator).map(_Drawn))
        onnxfuzz.accepting(accepted).check(drawn.case)

    test: Test = pytest.mark.parametrize("operator", operators)(test_operator)
    return test


def corpus_tests(folder: AnyPath, *, baseline: AnyPath | None = None) -> Test:
    """A test for each case file and model under a folder. Assign it to a `test_` name."""
    root, accepted = Path(folder).absolute(), _baseline(baseline)
    paths = case_paths([root])
    if not paths:
        raise OnnxfuzzError(f"There is no case file or model in {root}.")
    names = [path.relative_to(root if root.is_dir() else root.parent).as_posix() for path in paths]

    @pytest.mark.parametrize("path", paths, ids=names)
    def test_case(onnxfuzz: Checker, path: Path) -> None:
        checker = onnxfuzz.accepting(accepted)
        trial = checker.replay(path)
        if trial.judgement.is_finding:
            pytest.xfail(f"{trial.signature} ({checker.baseline.reason(trial.signature)})")
        if trial.verdict == Verdict.UNSUPPORTED:
            pytest.skip(f"{onnxfuzz.harness.runtime.title} has no kernel for this case")

    return test_case


def findings_in(error: BaseException) -> list[FindingError]:
    """Hypothesis raises a group when it finds several failures."""
    if isinstance(error, BaseExceptionGroup):
        return [found for each in error.exceptions for found in findings_in(each)]
    return [error] if isinstance(error, FindingError) else []


def store_findings(errors: Iterable[FindingError], out: Path) -> list[str]:
    """Keep the cases that have no file yet. Returns for each the command that replays it, or why there is none."""
    folder, lines = CampaignFolder(out), []
    for error in errors:
        try:
            if error.stored_at is None:
                folder.prepare()
                folder.store_finding(error.finding)
            lines.append(replay_command(error.stored_at or folder.path_of(error.finding), error.runtime))
        except OnnxfuzzError as failure:
            lines.append(str(failure))
    return lines
