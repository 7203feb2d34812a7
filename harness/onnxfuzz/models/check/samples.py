"""Plausible inputs for a model, found by running it."""

from collections.abc import Iterator

from hypothesis_onnx.generation.plausible import OTHER_SIZES, SIZES, Plausible, Sizes
from onnxfuzz.models.check.model import Machine, Model
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.store.outline import Sample

_STEPS = 3


def plausible_runs(model: Model, machine: Machine) -> Iterator[tuple[Sample, Outcome]]:
    """Each sample with its outcome. A model with a cache takes several steps. Raises ValueError if none can be made."""
    maker = Plausible(model.graph)

    def run(*every: Sizes) -> list[tuple[Sizes, Sample, Outcome]]:
        numbers = [(*SIZES, *OTHER_SIZES).index(sizes) + 1 for sizes in every]
        samples = [Sample(f"plausible {number}", maker.first(sizes), False) for number, sizes in zip(numbers, every)]
        return list(zip(every, samples, machine.run_file(model, samples, machine.deployed)))

    runs = run(*SIZES)
    if all(outcome.refusal and outcome.refusal.at_run for _, _, outcome in runs):
        runs += [each for each in run(*OTHER_SIZES) if not each[2].refusal]
    yield from (each[1:] for each in runs)
    working = [each for each in runs if each[2].outputs is not None]
    if maker.fed_back and working:
        sizes, first, outcome = working[-1]
        sample = first
        for step in range(1, _STEPS):
            if outcome.outputs is None:
                return
            feeds = maker.following(sizes, sample.feeds, dict(zip(model.outputs, outcome.outputs)), step)
            sample = Sample(f"{first.title}, step {step + 1}", feeds, False, step=step)
            (outcome,) = machine.run_file(model, [sample], machine.deployed)
            yield sample, outcome
