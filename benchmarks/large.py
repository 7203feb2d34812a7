"""How many large cases get a verdict, whether a fault in one block of an output is caught, and the memory it takes.

Usage: python benchmarks/large.py [--cases N] [--seed N] [OPERATOR ...]

Cases are drawn as `onnxfuzz run --large` draws them, and those that are valid and large count. In each that the
runtime ran without a finding, 64 neighbouring elements of the largest output are spoiled, as if one tile of a kernel
or one thread's share had gone wrong. A fault that changes no element is left out.
"""

import argparse
import resource
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import STRING
from hypothesis_onnx.generation.sizes import is_large
from onnxfuzz.engines.family import Scope
from onnxfuzz.engines.large_family import LargeFamily
from onnxfuzz.harness import QUICK, Harness
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime.outcome import Unread

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from planting import changed, spoiled, tensors_in

BLOCK = 64
FAULTS = {
    "never written": lambda flat, at: np.full_like(flat[at], "" if flat.dtype == STRING else 0),
    "taken from the next block": lambda flat, at: np.roll(flat, -BLOCK)[at],
    "off by 1%, or by 1": lambda flat, at: spoiled(flat[at], 0.01),
}


def is_caught(harness, trial, fault, rng):
    """None if the fault changes nothing."""
    largest = max(tensors_in(trial.outcome.outputs), key=np.size, default=None)
    if largest is None or not largest.size:
        return None
    start = BLOCK * rng.randrange(-(-largest.size // BLOCK))
    flat, at = largest.flatten(), slice(start, start + BLOCK)
    before, flat[at] = flat[at].copy(), fault(flat, at)
    if np.all((before == flat[at]) | ((before != before) & (flat[at] != flat[at]))):
        return None

    def change(each):
        return flat.reshape(each.shape) if each is largest else each

    outputs = [each if type(each) is Unread else changed(each, change) for each in trial.outcome.outputs]
    return harness.rejudged(trial, replace(trial.outcome, outputs=outputs)).judgement.is_finding


def peak_megabytes():
    """Of this process, and of the worker's largest. Linux counts in kilobytes."""
    return [resource.getrusage(who).ru_maxrss >> 10 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, verdicts, planted, caught, misses = Random(options.seed), Counter(), Counter(), Counter(), Counter()
    with Harness() as harness, np.errstate(all="ignore"):
        family = LargeFamily(Scope(tuple(harness.catalogue.select(options.operators))), harness.catalogue)
        choices = Choices(Random(options.seed).random)
        for drawn in (each for _ in range(options.cases) for each in family.draw(choices, choices)):
            case, operator = drawn.case, drawn.case.operators[0]
            if not is_large(case) or harness.expectation(case).kind == "invalid":
                continue
            trial = harness.examine(case, QUICK, fresh=False)
            verdicts["a finding" if trial.judgement.is_finding else trial.verdict.value] += 1
            if trial.verdict in (Verdict.UNCHECKED, Verdict.REJECTED):
                misses[f"{operator}: {trial.verdict}, {trial.expectation.reason or trial.expectation.kind}"] += 1
            for name, fault in FAULTS.items() if trial.outcome.outputs and not trial.judgement.is_finding else ():
                if (result := is_caught(harness, trial, fault, rng)) is not None:
                    planted[name] += 1
                    caught[name] += result
                    misses[f"{operator}: missed a block {name}"] += not result
        faults = harness.faults
    for miss, count in (+misses).most_common(40):
        print(f"{count:5} {miss[:140]}")
    total = verdicts.total()
    print(f"{total} valid large cases:", ", ".join(f"{n / total:.1%} {name}" for name, n in verdicts.most_common()))
    for name in FAULTS:
        print(f"A block {name}: {caught[name]} of {planted[name]} caught, {caught[name] / max(planted[name], 1):.1%}")
    print("Peak memory: {} MB in the harness, {} MB in a worker".format(*peak_megabytes()))
    print(f"{1000 * time.process_time() / total:.0f} ms of the harness's CPU time for each case, with its faults")
    print(*faults.values(), sep="\n", end="")


if __name__ == "__main__":
    main()
