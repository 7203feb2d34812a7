"""A failure that comes and goes is a regression only if the old runtime is free of it."""

from itertools import chain, count, repeat
from random import Random
from types import SimpleNamespace

import pytest

from hypothesis_onnx.case import Settings
from onnxfuzz.oracle.verdict import FINDINGS, Verdict
from onnxfuzz.triage.witness import is_regression


def witness(verdicts):
    """Stands for a runtime that gives these verdicts, one after another."""

    def trials(case):
        for verdict in verdicts:
            judgement = SimpleNamespace(is_finding=verdict in FINDINGS)
            yield SimpleNamespace(case=case, verdict=verdict, judgement=judgement, deadlocked=False)

    return SimpleNamespace(trials=trials)


def flaky(rng, chance, failure, otherwise):
    return witness(failure if rng.random() < chance else otherwise for _ in count())


def case_with(threads):
    return SimpleNamespace(settings=Settings(threads=threads), program=())


KINDS = [
    (2, Verdict.CRASH, Verdict.REFUSED_VALID),
    (2, Verdict.UNSTABLE, Verdict.MATCH),
    (2, Verdict.WRONG_RESULT, Verdict.MATCH),
]


@pytest.mark.parametrize("chance", [0.1, 0.5, 0.8])
@pytest.mark.parametrize(("threads", "failure", "otherwise"), KINDS)
def test_a_failure_that_both_have_now_and_then_is_no_regression(chance, threads, failure, otherwise):
    runtime = flaky(Random(1), chance, failure, otherwise)
    assert sum(is_regression(case_with(threads), runtime, runtime) for _ in range(2000)) <= 2


@pytest.mark.parametrize(("threads", "failure", "otherwise"), KINDS)
def test_a_failure_that_only_the_new_runtime_has_is_a_regression_however_rare(threads, failure, otherwise):
    old, once = witness(repeat(otherwise)), witness(chain([failure], repeat(otherwise)))
    assert is_regression(case_with(threads), old, witness(repeat(failure)))
    assert is_regression(case_with(threads), old, once)


def test_a_crash_that_one_worker_misses_is_cleared_by_a_late_crash_of_the_old_runtime():
    new = witness(chain([Verdict.CRASH], repeat(Verdict.MATCH)))
    old = witness(chain([Verdict.MATCH] * 50, repeat(Verdict.CRASH)))
    assert not is_regression(case_with(1), old, new)


@pytest.mark.parametrize("failure", [Verdict.WRONG_RESULT, Verdict.CRASH])
def test_a_steady_failure_on_one_thread_takes_three_runs_of_each_runtime(failure):
    old, new = iter([Verdict.MATCH] * 4), iter([failure] * 4)
    assert is_regression(case_with(1), witness(old), witness(new))
    assert len(list(old)) == len(list(new)) == 1
