"""Ways to make a case's program and config entries simpler, and the words for what is left of them."""

from collections.abc import Iterator
from dataclasses import replace

from hypothesis_onnx.case import Case, Step
from hypothesis_onnx.program import need_of
from onnxfuzz.oracle.verdict import Verdict


def shorter_program(case: Case) -> Iterator[Case]:
    config, program = case.settings.config, case.program
    for at in range(len(config)) if len(config) > 1 else ():
        yield replace(case, settings=case.settings._replace(config=config[:at] + config[at + 1 :]))
    for at in range(len(program)) if len(program) > 1 else ():
        yield replace(case, program=program[:at] + program[at + 1 :])
    if _returns_an_input(case) and (made := tuple(port for port in case.outputs if port.name not in case.values)):
        yield replace(case, outputs=made)
    for at, step in enumerate(program):
        for simpler in _simpler_steps(step):
            yield replace(case, program=(*program[:at], simpler, *program[at + 1 :]))


def _simpler_steps(step: Step) -> Iterator[Step]:
    """A plain run comes first, since most steps run the session and a defect may need no more than that."""
    if step.action != "run" or step.how:
        yield Step("run")
    if step.action == "save":
        plainer = {"prepacked": ("external",), "compiled-external": ("external", "compiled")}.get(step.how, ())
        if step.how != "onnx":
            yield Step("save", "onnx")
        yield from (Step("save", how, step.number * (how == "external")) for how in plainer)
    if step.action == "bind" and step.how:
        yield Step("bind")
    if step.number > (least := 2 if step.action == "together" else 0):
        yield replace(step, number=least)
    for name in step.values if len(step.values) > 1 else ():
        yield replace(step, values={key: value for key, value in step.values.items() if key != name})


def _returns_an_input(case: Case) -> bool:
    return any(port.name in case.values for port in case.outputs)


def program_needs(case: Case) -> list[str]:
    return sorted(set(map(need_of, case.program))) + ["an input that is also an output"] * _returns_an_input(case)


def kernels_matter(case: Case, verdict: Verdict) -> bool:
    """Saving or binding can go wrong whatever the operators are. Wrong values mostly come from a kernel's state."""
    return verdict == Verdict.WRONG_RESULT and not _returns_an_input(case)


def session_needs(case: Case) -> list[str]:
    """What a case does with its session, beyond the level of optimisation and the number of threads."""
    entries = [f"{key}={value}" for key, value in case.settings.config]
    return [*entries, *["parallel execution"] * case.settings.parallel, *program_needs(case)]
