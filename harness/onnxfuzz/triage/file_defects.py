"""Tell the defects that malformed files show by their rule and their place, whatever operators the files hold."""

import re

from hypothesis_onnx.generation.malformed import rules
from onnxfuzz.oracle.malformed import CLAIMS_TOO_MUCH, READ_OUTSIDE
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.targets.malformed_file import ADAPTER_NAME, MALFORMED, ORT_NAME, malformed_file_of
from onnxfuzz.triage.file_shrinking import is_overflow
from onnxfuzz.triage.finding import Finding

_READERS = {ORT_NAME: "The .ort reader", ADAPTER_NAME: "The LoRA adapter reader"}
_UTILITY = re.compile(r"/core/(common|platform)/|/execution_steps\.|/python/|^/")
_NEAR, _MOST_OPERATORS = 4, 3
_OVERFLOW = "overflows the stack"


def _reader(finding: Finding) -> str:
    file = malformed_file_of(finding.case)
    return _READERS.get(file.name if file else "", "The loader")


def _place(finding: Finding) -> str | None:
    """The innermost function that is known by name, if it is a kernel or lies near the fault."""
    for depth, frame in enumerate(finding.frames):
        is_telling = frame.kernel or (depth < _NEAR and not _UTILITY.search(frame.file or ""))
        if is_telling and not frame.guess and (name := frame.function or frame.kernel):
            return name
    return None


def _overflows(finding: Finding) -> bool:
    return is_overflow([frame.offset for frame in finding.frames])


def identity_of_file(finding: Finding) -> tuple[str, *tuple[object, ...]]:
    subject = finding.rule or MALFORMED
    if finding.verdict not in FATAL:
        return subject, finding.verdict.value, "" if finding.lenient else _reader(finding)
    if _overflows(finding):
        return subject, _OVERFLOW
    if finding.rule == rules.EXTERNAL_ADDRESS.name:  # whatever code first uses the tensor crashes
        return (subject,)
    return subject, _place(finding) or (finding.frames[0].start if finding.frames else _reader(finding))


def title_of_file(finding: Finding, deed: str) -> str:
    """`deed` is what its verdict says."""
    rule = finding.premise.removeprefix("it breaks ").strip('".')
    if finding.verdict == Verdict.ACCEPTED_INVALID:
        return f'The runtime accepts a file that breaks "{rule}"'
    if READ_OUTSIDE in finding.happened:
        deed = "reads a file outside the model's folder"
    elif CLAIMS_TOO_MUCH in finding.happened:
        deed = "makes a tensor that is larger than its data"
    elif _overflows(finding):
        deed = _OVERFLOW
    elif place := _place(finding):
        deed += f" in {'::'.join(place.split('::')[-2:])}"
    subject = _reader(finding) if finding.at_load or not finding.frames else "A run"
    return f"{subject} {deed} " + (f'on a file that breaks "{rule}"' if finding.rule else _holding(finding))


def _holding(finding: Finding) -> str:
    file = malformed_file_of(finding.case)
    nodes = file.tree.all("Node") if file and file.tree else []
    names = list(dict.fromkeys(re.sub(r"\W", "", node["op_type"], flags=re.ASCII)[:40] for node in nodes))
    return f"on a file with {', '.join(names)}" if 0 < len(names) <= _MOST_OPERATORS else "on a file"
