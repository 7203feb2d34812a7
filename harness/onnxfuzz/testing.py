"""Tests for pytest: properties of chosen operators, and one test for each stored case."""

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from hypothesis_onnx.arguments import Size
from hypothesis_onnx.case import Case, case_lines
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.calls import deliver, draw_call
from hypothesis_onnx.schemas.catalogue import Catalogue
from hypothesis_onnx.strategies import cases, drawn_choices
from onnxfuzz.campaign.inline import InlineCampaign
from onnxfuzz.campaign.plan import Plan
from onnxfuzz.campaign.shortfalls import why_unseen
from onnxfuzz.engines.family import Scope
from onnxfuzz.engines.session_family import SessionFamily
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import QUICK, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import VERDICTS, Verdict
from onnxfuzz.report.check.assertion import check_model as check_model
from onnxfuzz.report.terminal import replay_command
from onnxfuzz.report.text import printable
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.runtime.workers import on_each
from onnxfuzz.store.baseline import Baseline
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.store.gate import Gate
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.replay import case_paths, cases_in
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.worst import worst_trial

_FIRST_LOOK = QUICK._replace(thorough=True)
_VALID_TRIES, _SWEEP_CASES = 100, 5000

AnyPath = str | os.PathLike[str]
Test = Callable[..., None]


class FindingError(AssertionError):
    def __init__(self, finding: Finding, runtime: Runtime, stored_at: Path | None = None) -> None:
        lines = [*case_lines(finding.case), f"expected  {finding.expected}", f"happened  {finding.happened}"]
        super().__init__("\n  ".join(map(printable, [finding.signature, *lines])))
        self.finding, self.runtime, self.stored_at = finding, runtime, stored_at
        self.property_of: str | None = None  # the operator whose property test raised it


@cache
def _error_class(signature: str) -> type[FindingError]:
    """Hypothesis tells failures apart by class. With one for all, it would shrink a crash into a lesser defect."""
    return type(FindingError.__name__, (FindingError,), {"__module__": __name__})


@cache
def _session_family(operators: tuple[str, ...], catalogue: Catalogue) -> SessionFamily:
    return SessionFamily(Scope(operators), catalogue)


@st.composite
def _cases_of(draw: st.DrawFn, family: SessionFamily) -> Case:
    choices = drawn_choices(draw)
    with np.errstate(all="ignore"):
        drawn = family.draw(choices, choices)
    hypothesis.assume(drawn)
    return drawn[0].case


class Checker:
    """What the `onnxfuzz` fixture gives."""

    def __init__(self, harness: Harness, baseline: Baseline | None = None, cpus: Sequence[str] = ()) -> None:
        self.cpus = cpus
        self.harness, self.baseline = harness, baseline or Baseline()
        self.gate = Gate(self.baseline, harness.runtime, harness.memory)
        self._with_more: dict[Baseline, Checker] = {}
        self._can_run: set[str] = set()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"<{self.harness.runtime.title}>")

    def close(self) -> None:
        self.gate.close()
        for checker in self._with_more.values():
            checker.close()

    def accepting(self, baseline: Baseline) -> "Checker":
        """A checker that accepts these findings too."""
        if baseline not in self._with_more:
            self._with_more[baseline] = Checker(
                self.harness, Baseline([*self.baseline.entries, *baseline.entries]), self.cpus
            )
        return self._with_more[baseline]

    def cases(self, *operators: str, **constraints: Any) -> st.SearchStrategy[Case]:
        """`hypothesis_onnx.cases`, from the schemas of the runtime under test."""
        return cases(*operators, catalogue=self.harness.catalogue, **constraints)

    def sessions(self, *operators: str) -> st.SearchStrategy[Case]:
        """Valid cases with a program of steps, as `onnxfuzz run --sessions` draws them."""
        catalogue = self.harness.catalogue
        family = _session_family(tuple(catalogue.select(operators)) if operators else (), catalogue)
        if not family.has_cases:
            raise OnnxfuzzError(f"There are no sessions for {' or '.join(operators)}.")
        return _cases_of(family)

    def check(self, case: Case) -> Trial:
        """Raises `FindingError` for a finding that the baseline does not accept."""
        __tracebackhide__ = True
        for each in on_each([case], self.cpus):
            trial = self.harness.examine(each, _FIRST_LOOK, fresh=False)
            trial = self._passed(self.harness.examine(each) if self._new_finding(trial) else trial)
        return trial

    def replay(self, path: Path) -> Trial:
        """`check` for a case file or a model, as `onnxfuzz replay` judges it."""
        __tracebackhide__ = True
        with closing(ModelReader()) as models:
            cases = cases_in(path, models)
        trials = []
        for there in [on_each(cases, [cpu]) for cpu in self.cpus] or [cases]:
            trial = worst_trial(self.harness, there)
            if reason := why_unseen(path, trial, self.harness):
                raise OnnxfuzzError(reason)
            # The file alone would not replay on this processor, so the case is stored again.
            trials.append(self._passed(trial, path if trial.case.settings.cpu == cases[0].settings.cpu else None))
        return min(trials, key=lambda each: VERDICTS.index(each.verdict))

    def require_kernel(self, name: str) -> None:
        """A runtime that runs no case of an operator would pass every property of it."""
        if name not in self._can_run:
            catalogue, choices = self.harness.catalogue, Choices(Random(0).random)
            calls = (draw_call(choices, each, catalogue) for each in catalogue.select([name]) * _VALID_TRIES)
            trials = (self.harness.examine(deliver(choices, call), QUICK, fresh=False) for call in calls)
            if all(trial.outcome.refusal and not trial.judgement.is_finding for trial in trials):
                raise OnnxfuzzError(f"{self.harness.runtime.title} runs no case of {name}.")
            self._can_run.add(name)

    def _new_finding(self, trial: Trial) -> Finding | None:
        finding = Finding.of(trial, self.harness.runtime) if trial.judgement.is_finding else None
        return None if finding is None or self.gate.accepting(finding) else finding

    def _passed(self, trial: Trial, stored_at: Path | None = None) -> Trial:
        __tracebackhide__ = True
        faults, self.harness.faults = self.harness.faults, {}
        if finding := self._new_finding(trial):
            raise _error_class(trial.signature)(finding, self.harness.runtime, stored_at)
        if faults:
            raise OnnxfuzzError("A rule or a reference failed, so nothing was checked:\n" + "".join(faults.values()))
        return trial


def _baseline(path: AnyPath | None) -> Baseline:
    return Baseline() if path is None else Baseline.read(Path(path))


def property_tests(
    *operators: str, size: Size = "small", settings: hypothesis.settings | None = None, baseline: AnyPath | None = None
) -> Test:
    """A test for each operator: every case matches its reference or fails cleanly. Assign it to a `test_` name."""
    if not operators:
        raise OnnxfuzzError('property_tests needs at least one operator, as in property_tests("MaxPool").')
    accepted = _baseline(baseline)
    parent = settings or hypothesis.settings()
    # The harness limits each case in CPU time itself, and a worker's start would look like a slow example.
    patient = [*parent.suppress_health_check, hypothesis.HealthCheck.too_slow]
    # To explain a failure, Hypothesis would trace our own Python, slowly, and blame a line of it.
    phases = [phase for phase in parent.phases if phase != hypothesis.Phase.explain]

    @hypothesis.settings(parent, deadline=None, suppress_health_check=patient, phases=phases)
    @hypothesis.given(data=st.data())
    def test_operator(onnxfuzz: Checker, operator: str, data: st.DataObject) -> None:
        onnxfuzz.require_kernel(operator)
        case = data.draw(onnxfuzz.cases(operator, size=size))
        try:
            onnxfuzz.accepting(accepted).check(case)
        except FindingError as error:
            error.property_of = operator
            raise

    test: Test = pytest.mark.parametrize("operator", operators)(test_operator)
    return test


def corpus_tests(folder: AnyPath, *, baseline: AnyPath | None = None) -> Test:
    """A test for each case file and model under a folder. Assign it to a `test_` name."""
    root, accepted = Path(folder).absolute(), _baseline(baseline)
    # A new project has no cases yet.
    paths = case_paths([root], warnings.warn) if root.exists() else []
    names = [path.relative_to(root if root.is_dir() else root.parent).as_posix() for path in paths]
    nothing = pytest.param(root, id="empty", marks=pytest.mark.skip(f"There is no case file or model in {root}."))
    unsupported: set[Path] = set()

    @pytest.mark.parametrize("path", [pytest.param(path, id=name) for path, name in zip(paths, names)] or [nothing])
    def test_case(onnxfuzz: Checker, path: Path) -> None:
        checker, runtime = onnxfuzz.accepting(accepted), onnxfuzz.harness.runtime
        trial = checker.replay(path)
        if trial.judgement.is_finding and (entry := checker.gate.accepting(Finding.of(trial, runtime))):
            pytest.xfail(f"{'+'.join(trial.case.operators)}: {trial.verdict} ({entry.reason})")
        if trial.verdict == Verdict.UNSUPPORTED:
            unsupported.add(path)
            if len(unsupported) == len(paths):
                raise OnnxfuzzError(f"{runtime.title} runs no case of {root}: every one is unsupported.")
            pytest.skip(f"{runtime.title} lacks what this case needs: {trial.judgement.gap}")

    return test_case


def findings_in(error: BaseException) -> list[FindingError]:
    """Hypothesis raises a group when it finds several failures."""
    if isinstance(error, BaseExceptionGroup):
        return [found for each in error.exceptions for found in findings_in(each)]
    return [error] if isinstance(error, FindingError) else []


def store_findings(errors: Sequence[FindingError], out: Path) -> list[str]:
    """Keep the cases that have no file yet. Returns for each the command that replays it, or why there is none."""
    folder, lines = CampaignFolder(out), []
    try:
        for error in errors:
            if error.stored_at is None:
                folder.prepare()
                folder.store_finding(error.finding)
            lines.append(replay_command(error.stored_at or folder.path_of(error.finding), error.runtime))
        if errors and errors[0].property_of:
            runtime = errors[0].runtime
            lines += [
                replay_command(folder.path_of(each), runtime) for each in _sweep(errors[0].property_of, runtime, folder)
            ]
    except OnnxfuzzError as failure:
        lines.append(str(failure))
    return list(dict.fromkeys(lines))


def _sweep(name: str, runtime: Runtime, folder: CampaignFolder) -> list[Finding]:
    """Store an operator's other common defects too.

    Hypothesis stops soon after a first failure. If only that one were accepted, the next run would fail for another.
    """
    plan = Plan(runtime, Scope(tuple(runtime.catalogue.select([name]))), seed=0, guided=False)
    with closing(InlineCampaign(plan, folder)) as campaign:
        for target in plan.families.operators:
            campaign.fuzz(target, _SWEEP_CASES)
        return list(campaign.triage.findings.values())
