"""On which processors a failure shows."""

from hypothesis_onnx.generation.graphs.parts import operators_that_run
from onnxfuzz.harness import PATIENT, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.runtime.workers import on_cpu
from onnxfuzz.targets.cpus import LOWEST_LEVEL, NATIVE, has_own_code

_NO_BLAME = PATIENT._replace(blaming=False)
# What a kernel for one processor can get wrong by itself.
_OF_KERNELS = (*FATAL, Verdict.WRONG_RESULT, Verdict.UNSTABLE)


def on_this_machine(harness: Harness, trial: Trial) -> Trial:
    """The same failure with nothing hidden or emulated, if it shows there. That is the fastest place to shrink it."""
    if trial.case.settings.cpu == NATIVE:
        return trial
    return _failure_on(harness, trial, NATIVE) or trial


def placed(harness: Harness, trial: Trial) -> tuple[Trial, list[str]]:
    """A failure on the processor to store it with, and all that show it. There are none if every one does.

    What fails on this machine may pass on a better one. So it is stored with a named level too, where there is one.
    """
    cpu, runtime = trial.case.settings.cpu, harness.runtime
    if runtime.cpu or runtime.cpu_for(cpu) != cpu:
        return trial, []
    if trial.verdict == Verdict.HANG:
        return trial, [cpu] * (cpu != NATIVE)
    if cpu == NATIVE and not _depends_on_level(harness, trial):
        return trial, []
    failures = {peer: _failure_on(harness, trial, peer) for peer in runtime.peers_of(cpu)}
    showing = {peer: failure for peer, failure in failures.items() if failure} or {cpu: trial}
    return next(iter(showing.values())), list(showing)


def _depends_on_level(harness: Harness, trial: Trial) -> bool:
    if trial.verdict not in _OF_KERNELS or trial.judgement.rule or trial.expectation.kind != "valid":
        return False
    if not any(map(has_own_code, operators_that_run(trial.case))) or harness.runtime.why_not_on(LOWEST_LEVEL):
        return False
    return not _failure_on(harness, trial, LOWEST_LEVEL)


def _failure_on(harness: Harness, trial: Trial, cpu: str) -> Trial | None:
    """What a stray access meets depends on addresses, so any death stands for another."""
    if cpu == trial.case.settings.cpu:
        return trial
    other = harness.examine(on_cpu(trial.case, cpu), PATIENT if trial.judgement.blamed else _NO_BLAME)
    is_same = other.judgement[:3] == trial.judgement[:3] or (other.verdict in FATAL and trial.verdict in FATAL)
    return other if is_same and not other.culprit else None
