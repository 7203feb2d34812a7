"""Read a stored finding."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec

from hypothesis_onnx.case import Case
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.native.frame import Frame
from onnxfuzz.oracle.verdict import FINDINGS
from onnxfuzz.store.casefile import read_case
from onnxfuzz.triage.finding import Finding

_FACTS = {each.name: each.type for each in fields(Finding) if each.name not in ("id", "ops", "case", "symptom")}
_KINDS = ("valid", "oversized", "unspecified")
_FRAME = dict.fromkeys(Frame._fields) | {"guess": False, "offset": 0, "start": 0}


def read_finding(path: Path) -> Finding:
    """The file's name is the finding's id, since that is what leads a reader back to the file."""
    stored = read_case(path)
    if stored.finding.get("verdict") not in FINDINGS:
        raise OnnxfuzzError(f"{path} holds a case, but no finding.")
    try:
        return _finding(path.stem, stored.finding, stored.case)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise OnnxfuzzError(f"{path} holds a damaged finding: {error}.") from None


def _finding(name: str, record: dict[str, Any], case: Case) -> Finding:
    """A record may come from a stranger, and one from release 0.1 says less."""
    signature = msgspec.convert(record.get("signature"), str)
    cause = signature.split(": ", 2)[-1].partition(", by ")[0]
    kind = "invalid" if record.get("rule") else cause if cause in _KINDS else "valid"
    frames = msgspec.convert(record.get("frames", []), list[dict[str, Any]])
    given = {"cause": cause, "kind": kind} | record
    given["frames"] = [[(_FRAME | frame)[key] for key in Frame._fields] for frame in frames]
    facts = {key: msgspec.convert(given[key], form) for key, form in _FACTS.items() if key in given}
    return Finding(id=name, ops=case.operators, case=case, **facts)
