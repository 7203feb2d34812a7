"""Each engine is what its name says."""

import importlib.util
import subprocess
import sys
from random import Random

import pytest
from hypothesis.internal.conjecture.providers import HypothesisProvider

from hypothesis_onnx.generation.huge_outputs import BOUNDARY
from onnxfuzz.engines import hypothesis_engine
from onnxfuzz.engines.families import Families
from onnxfuzz.engines.family import Scope
from onnxfuzz.engines.hypothesis_engine import HypothesisEngine
from onnxfuzz.harness import GRAPHS, QUICK
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.targets.cpus import OTHER_CPUS


class Sink:
    """Keeps what an engine draws. With a harness it runs the cases, and every failure that `news` takes is news."""

    def __init__(self, seed=0, wanted=90, harness=None, news=lambda trial: False):
        self.rng, self.wanted, self.harness, self.is_news = Random(seed), wanted, harness, news
        self.cases, self.trials = [], []

    def judge(self, target, family, *, damped=True):
        self.wanted -= len(family)
        self.cases += [drawn.case for drawn in family]
        trials = self.harness.trials(Encoded.all_of([each.case for each in family]), QUICK) if self.harness else []
        self.trials += trials
        return trials

    def note_fault(self, target, error):
        raise error


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(hypothesis_engine, "_SECONDS_TO_GENERATE", 600)
    monkeypatch.setattr(hypothesis_engine, "_SECONDS_TO_SHRINK", 600)


def fuzz(catalogue, target, sink, folder=None, scope=Scope()):  # noqa: B008 - it is frozen
    HypothesisEngine(Families(scope, catalogue), folder).fuzz(sink, target, [], [])
    return sink


@pytest.mark.parametrize("target", ["MaxPool", GRAPHS])
def test_hypothesis_makes_every_choice(harness, monkeypatch, target):
    """Once Hypothesis's own source of choices is fixed, nothing is left for the campaign's seed to change."""

    def first_drawn(seed):
        source = Random(0)
        with monkeypatch.context() as patch:
            patch.setattr(
                HypothesisProvider,
                "draw_integer",
                lambda _, min_value, max_value, **__: source.randint(min_value, max_value),
            )
            patch.setattr(HypothesisProvider, "draw_bytes", lambda _, min_size, max_size: source.randbytes(min_size))
            return fuzz(harness.catalogue, target, Sink(seed, wanted=6)).cases

    def drawn(seed):
        return fuzz(harness.catalogue, target, Sink(seed, wanted=6)).cases

    assert drawn(1) == drawn(1) != drawn(2)
    assert first_drawn(1) == first_drawn(2) != drawn(1)


def test_hypothesis_shrinks_a_failure_and_replays_it_from_the_campaigns_folder(harness, tmp_path, monkeypatch):
    def stands_for_a_failure(trial):
        return trial.verdict == "match" and 1 < trial.case.elements < 500  # long vectors are drawn another way

    def failures(seed):
        sink = Sink(seed, 3000, harness, stands_for_a_failure)
        fuzz(harness.catalogue, "Neg", sink, tmp_path / "out")
        return sink, [trial.case for trial in sink.trials if stands_for_a_failure(trial)]

    monkeypatch.chdir(tmp_path)
    _, found = failures(1)
    assert found[-1].elements == 2 < max(case.elements for case in found)
    again, replayed = failures(2)
    assert replayed[0] == found[-1] and len(again.cases) <= 16
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_hypothesis_draws_huge_outputs(harness):
    sink = fuzz(harness.catalogue, "huge outputs", Sink(wanted=12), scope=Scope(memory=3 << 30))
    assert sink.cases and all(harness.expectation(case).nbytes > BOUNDARY for case in sink.cases)


def test_hypothesis_draws_a_whole_bundle_for_other_processors(harness):
    sink = fuzz(harness.catalogue, OTHER_CPUS, Sink(wanted=9), scope=Scope(("Softmax",), lower_cpus=("sse4",)))
    assert len(sink.cases) > 100 and {case.settings.cpu for case in sink.cases} == {"sse4"}


def test_the_default_engine_does_not_import_hypothesis():
    code = """
import sys
from onnxfuzz.cli import app
from onnxfuzz.engines.choice import DEFAULT_ENGINE, new_engine
import onnxfuzz.cli.commands.run, onnxfuzz.campaign.job
print(type(new_engine(DEFAULT_ENGINE, 0, [], None, None, repeatable=True)).__name__, "hypothesis" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["RandomEngine", "False"]


@pytest.mark.skipif(not importlib.util.find_spec("atheris"), reason="Atheris has no wheel here")
def test_libfuzzer_mutates_an_input_that_was_rewarded():
    from onnxfuzz.engines.atheris_engine import AtherisEngine

    engine = AtherisEngine(1, ["Relu", "Abs"])
    *_, passed_over, kept = (engine._next_input((False, 1)) for _ in range(8))
    assert passed_over[-64:] != kept[-64:]
    later = [engine._next_input((step == 0, 0)) for step in range(200)]
    assert any(data[-64:] == kept[-64:] for data in later[5:])
    assert not any(data[-64:] == passed_over[-64:] for data in later[5:])
