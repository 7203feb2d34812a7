"""How small an error the verdicts notice, and how many cases they leave unchecked.

Usage: python benchmarks/sensitivity.py [--all] [--seed N] [OPERATOR | FOLDER/ ...]
       python benchmarks/sensitivity.py --quantized GRAPHS [--seed N]

For each operator and type of output, an error is planted in the outputs of up to 100 valid cases that match, and
they are judged again. Floats are scaled, and integers are moved. Only misses are listed, unless --all is given.
A FOLDER/ is one of hypothesis_onnx/ops, such as nn/.

With --quantized, the quantised outputs of graphs that match are scaled by 1.01. A graph counts if that moves an
element by more than one step.
"""

import argparse
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.dtypes import DOUBLE, FLOAT, FLOAT16, FLOATS, INTEGERS, NAME, integer_range
from hypothesis_onnx.generation.calls import deliver, draw_call
from hypothesis_onnx.generation.graphs.composing import draw_graph
from hypothesis_onnx.generation.mutations import mutate
from hypothesis_onnx.results import wide
from onnxfuzz.harness import PATIENT, Harness
from onnxfuzz.oracle.verdict import FINDINGS, Verdict
from onnxfuzz.runtime.encoded import Encoded

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from planting import is_caught, tensors_in

CASES, BATCH = 100, 20
# A campaign runs about this many mutants for each drawn call.
MUTANTS, CALLS_WITH_MUTANTS = 4, 40
GOALS = {FLOAT: 1e-4, DOUBLE: 1e-4, FLOAT16: 1e-2} | dict.fromkeys(INTEGERS, 1)
UNCHECKED_GOAL = 0.05
JUDGING = PATIENT._replace(blaming=False)


def ladder(dtype):
    """The errors to try, largest first."""
    if dtype not in FLOATS:
        return (8, 2, 1) if dtype in INTEGERS and dtype.itemsize > 1 else (2, 1) if dtype in INTEGERS else (1,)
    return (1, 1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)[: {1: 2, 2: 5}.get(dtype.itemsize, 9)]


def smallest_caught(harness, operator, choices):
    """By type of output. None means that no error was caught."""
    seen, rung = Counter(), defaultdict(int)
    variants = len(harness.catalogue.variants(operator))
    for drawn in range(0, CASES * min(variants + 1, 8), BATCH):
        cases = [deliver(choices, draw_call(choices, operator, harness.catalogue)) for _ in range(BATCH)]
        for trial in harness.trials(Encoded.all_of(cases)):
            if trial.expectation.kind != "valid" or trial.verdict not in (Verdict.MATCH, Verdict.UNCHECKED):
                continue
            for dtype in {each.dtype for each in tensors_in(trial.outcome.outputs or ())}:
                seen[dtype] += 1
                errors = ladder(dtype) if seen[dtype] <= CASES else ()
                while rung[dtype] < len(errors) and is_caught(trial, errors[rung[dtype]], dtype):
                    rung[dtype] += 1
        done = all(count >= CASES or rung[dtype] == len(ladder(dtype)) for dtype, count in seen.items())
        if done and drawn + BATCH >= min(CASES, 8 * variants):
            break
    return {dtype: (ladder(dtype)[rung[dtype] - 1] if rung[dtype] else None, seen[dtype]) for dtype in seen}


def why_unchecked(trial):
    expectation, outcome = trial.expectation, trial.outcome
    if expectation.kind == "unspecified":
        return expectation.reason
    if outcome.outputs is None:
        return f"{expectation.kind}, and {'out of time' if outcome.death else outcome.refusal.message[:60]}"
    if expectation.kind == "oversized":
        return "too large for the reference"
    return "no reference" if expectation.outputs is None else "the reference leaves every element open"


def unchecked_reasons(harness, operator, choices):
    """The reasons among drawn cases and their mutants, and the number of cases."""
    cases = []
    for _ in range(CALLS_WITH_MUTANTS):
        call = draw_call(choices, operator, harness.catalogue)
        cases += [deliver(choices, each) for each in (call, *(mutate(choices, call) for _ in range(MUTANTS)))]
    trials = harness.trials(Encoded.all_of(cases))
    return Counter(why_unchecked(trial) for trial in trials if trial.verdict == Verdict.UNCHECKED), len(trials)


def report_operators(harness, operators, seed, everything):
    pairs = misses = unchecked = total = 0
    for operator in operators:
        choices = Choices(Random(f"{operator} {seed}").random)
        lines = []
        caught = smallest_caught(harness, operator, choices) if declarations()[operator].deterministic else {}
        for dtype, (error, count) in sorted(caught.items(), key=str):
            missed = dtype in GOALS and (error is None or error > GOALS[dtype])
            pairs, misses = pairs + (dtype in GOALS), misses + missed
            if missed or everything:
                found = "nothing" if error is None else f"{error:g}"
                lines.append(f"{'MISS' if missed else 'ok'} {NAME[dtype]}: {found} caught in {min(count, CASES)} cases")
        reasons, count = unchecked_reasons(harness, operator, choices)
        unchecked, total = unchecked + reasons.total(), total + count
        if everything or reasons.total() > UNCHECKED_GOAL * count:
            lines.append(f"unchecked {reasons.total() / count:.1%}")
            lines += [f"  {times / count:.1%} {reason[:110]}" for reason, times in reasons.most_common(4)]
        if lines:
            print(operator, *lines, sep="\n  ", flush=True)
    print("The goal is 1e-4 in float32 and float64, 1e-2 in float16, and 1 in an integer.")
    print(f"It is met for {pairs - misses} of {pairs} pairs of operator and type, {1 - misses / max(pairs, 1):.1%}.")
    print(f"Unchecked: {unchecked} of {total} drawn cases and mutants, {unchecked / total:.1%}.")


def report_quantized_graphs(harness, wanted, seed):
    choices, verdicts = Choices(Random(seed).random), Counter()
    while verdicts.total() < wanted:
        case = draw_graph(choices, harness.catalogue)
        steps = output_steps(case)
        if not any(steps) or (trial := harness.examine(case, JUDGING, fresh=False)).verdict != Verdict.MATCH:
            continue
        right = trial.outcome.outputs
        wrong = [scaled(output, 1.01) if step else output for output, step in zip(right, steps)]
        if any(step and np.any(np.abs(wide(new) - wide(old)) > step) for old, new, step in zip(right, wrong, steps)):
            verdicts[harness.rejudged(trial, replace(trial.outcome, outputs=wrong), JUDGING).verdict] += 1
    caught = sum(count for verdict, count in verdicts.items() if verdict in FINDINGS)
    print(f"A fault of 1% is caught in {caught} of {wanted} quantised graphs, {caught / wanted:.1%}.")
    print(f"Of the rest, {verdicts[Verdict.MATCH]} match and {verdicts[Verdict.UNCHECKED]} are unchecked.")


def output_steps(case):
    """For each output, the size of one step if it is quantised or dequantised, and otherwise 0."""
    steps = {}
    for node in case.nodes:
        if node.op_type == "QuantizeLinear":
            steps[node.outputs[0]] = 1
        elif node.op_type == "DequantizeLinear" and node.inputs[1] in case.values:
            steps[node.outputs[0]] = np.abs(wide(case.values[node.inputs[1]])).max(initial=0)
    return [steps.get(port.name, 0) for port in case.outputs]


def scaled(tensor, factor):
    product = wide(tensor) * factor
    whole = tensor.dtype in INTEGERS
    return np.asarray(np.clip(np.rint(product), *integer_range(tensor.dtype)) if whole else product).astype(
        tensor.dtype
    )


def selected(catalogue, names):
    folders = tuple(name.rstrip("/") for name in names if name.endswith("/"))
    operators = catalogue.select([name for name in names if not name.endswith("/")])
    declared = [each for each in catalogue.operators if each in declarations()]
    return [*operators, *(each for each in declared if not names or declarations()[each].file.parent.name in folders)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*")
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quantized", type=int, metavar="GRAPHS")
    options = parser.parse_args()
    with Harness() as harness, np.errstate(all="ignore"):
        if options.quantized:
            report_quantized_graphs(harness, options.quantized, options.seed)
        else:
            report_operators(harness, selected(harness.catalogue, options.operators), options.seed, options.all)
        for where, trace in harness.faults.items():
            print(f"Fault of the harness, {where}\n{trace}")


if __name__ == "__main__":
    main()
