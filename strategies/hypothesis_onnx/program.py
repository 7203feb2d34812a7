"""What the steps of a case's program may be. No step changes what the case's own inputs must give."""

from dataclasses import replace
from typing import NamedTuple

from hypothesis_onnx.case import Case, Step


class Action(NamedTuple):
    ways: dict[str, str]  # for each value of a step's `how`, what a defect that needs the step is said to need
    numbers: range = range(1)


ACTIONS = {
    "run": Action(
        {"": "a second run", "shrinking": "a run that shrinks the arena", "apart": "a run for each output alone"}
    ),
    "other": Action({"": "an earlier run on other inputs"}),
    "refuse": Action({"missing": "an earlier run that lacked an input", "terminated": "an earlier terminated run"}),
    "together": Action({"": "runs from several threads"}, range(2, 9)),
    "bind": Action({"": "IOBinding", "preallocated": "pre-allocated outputs"}),
    "default": Action({"overridden": "overridden initializers", "used": "initializers that can be overridden"}),
    "fix": Action({"": "free dimension overrides"}),
    "share": Action({"": "weights shared between sessions"}),
    "plan": Action(
        {
            "no-reuse": "memory reuse switched off",
            "priority": "priority-based execution order",
            "max-shapes": "maximum shape overrides",
        }
    ),
    "save": Action(
        {
            "onnx": "a saved optimised model",
            "external": "a model saved with external data",
            "prepacked": "a model saved with packed weights",
            "ort": "a model saved as .ort",
            "external-in-memory": "external data given from memory",
            "ort-bytes": "an .ort model loaded from bytes",
            "ort-minimal": "an .ort model with runtime optimisations",
            "profile": "profiling",
            "memory-stats": "memory statistics of nodes",
            "streams": "nodes on two streams",
            "compiled": "the model compiler",
            "compiled-external": "the model compiler with external data",
        },
        range(1 << 30),
    ),
}


def need_of(step: Step) -> str:
    return ACTIONS[step.action].ways[step.how]


def run_once(case: Case) -> Case:
    """The case in a fresh session that runs nothing else."""
    return replace(case, program=(), settings=case.settings._replace(runs=1))


def with_inputs_of(case: Case, step: Step) -> Case:
    """What a step runs, as a case of its own."""
    fed = case.feeds
    return replace(run_once(case), values=case.values | {k: v for k, v in step.values.items() if k in fed})


def may_race(case: Case) -> bool:
    return case.settings.threads > 1 or any(step.action == "together" for step in case.program)
