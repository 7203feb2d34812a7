"""A title for a finding that a maintainer could file."""

from hypothesis_onnx.generation.graphs.parts import is_composite
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.runtime.worker.protocol import IN_LATER_RUN, WROTE_INPUT
from onnxfuzz.targets.cpus import SATURATION, SATURATION_TITLE, only_on_text
from onnxfuzz.targets.kinship import is_descriptive, is_kernel_entry
from onnxfuzz.targets.malformed_file import malformed_file_of
from onnxfuzz.triage.file_defects import title_of_file
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.identity import place_of
from onnxfuzz.triage.impact import is_write, unusual_needs
from onnxfuzz.triage.programs import session_needs

_DEEDS = {
    Verdict.OUT_OF_BOUNDS: "reads out of bounds",
    Verdict.CRASH: "crashes",
    Verdict.HANG: "hangs",
    Verdict.MEMORY: "exhausts memory",
    Verdict.UNSTABLE: "returns unwritten memory",
    Verdict.WRONG_RESULT: "returns wrong values",
    Verdict.ACCEPTED_INVALID: "accepts a call",
    Verdict.REFUSED_VALID: "refuses a valid model",
    Verdict.WRONG_ERROR: "gives the wrong error",
}
_MOST_FEATURES = 4


def title_of(finding: Finding) -> str:
    if malformed_file_of(finding.case):
        return title_of_file(finding, "writes out of bounds" if is_write(finding) else _DEEDS[finding.verdict])
    parts = (_subject(finding), _deed(finding), _condition(finding))
    title = SATURATION_TITLE if finding.cause == SATURATION else " ".join(filter(None, parts))
    if needs := [*session_needs(finding.case), *finding.case.packaging.features()]:
        title += f", given {_joined(needs)}"
    return f"{title} ({where})" if (where := only_on_text(finding.only_on)) else title


def _subject(finding: Finding) -> str:
    names = _joined([operator.rpartition("::")[2] for operator in finding.ops][:_MOST_FEATURES])
    if finding.blamed:
        return f"{finding.blamed} on {names}"
    return f"A graph of {names}" if is_composite(finding.case) else names


def _deed(finding: Finding) -> str:
    deed = "writes out of bounds" if is_write(finding) else _DEEDS[finding.verdict]
    if finding.verdict == Verdict.WRONG_RESULT and not finding.cause.endswith("values"):
        return f"returns a wrong {finding.cause.rpartition(' ')[2]}"
    if finding.cause == WROTE_INPUT:
        return "overwrites its caller's input"
    if finding.cause == IN_LATER_RUN:
        return "returns other values in a later run"
    if finding.verdict == Verdict.HANG and finding.cause == "deadlock":
        return "deadlocks"
    if finding.verdict in FATAL and finding.at_load:
        return f"{deed} at load"
    place = "::".join((place_of(finding) or "").split("::")[-2:])
    # The kernel's own entry point adds nothing to the operator's name.
    return f"{deed} in {place}" if place and not is_kernel_entry(place) else deed


def _condition(finding: Finding) -> str:
    if finding.rule:
        link = "that breaks" if finding.verdict == Verdict.ACCEPTED_INVALID else "on a call that breaks"
        return f'{link} "{finding.premise.rstrip(".") or finding.rule}"'
    if finding.verdict in (Verdict.REFUSED_VALID, Verdict.WRONG_ERROR):
        return f'with "{finding.cause}"'
    if finding.premise:
        return f"where the spec is silent ({finding.premise.rstrip('.')})"
    features = finding.features or unusual_needs(finding)
    if len(features) > _MOST_FEATURES:  # such as the many lists that every forest has
        features = [each for each in features if not is_descriptive(each.partition("=")[0])]
    return f"with {_joined(features[-_MOST_FEATURES:])}" if features else ""


def _joined(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
