"""Which defect a finding shows.

The id follows from one finding alone and holds no address. So it is the same in every campaign and on every build, and
two findings are never joined through a third.
"""

import re

from hypothesis_onnx.generation.graphs.parts import is_composite
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.targets.kinship import family_of
from onnxfuzz.triage.finding import Finding, digest
from onnxfuzz.triage.traits import EMPTY, SESSION_TRAITS, UNUSUAL_VALUES, unusual_values


def defect_id(finding: Finding) -> str:
    subject, *particulars = _identity(finding)
    words = re.findall("[A-Za-z0-9]+", subject)
    return f"{'-'.join(words).lower()[:32] or 'case'}-{digest(subject, *particulars)[:6]}"


def _identity(finding: Finding) -> tuple[str, *tuple[object, ...]]:
    """What one fix would have to touch: first its owner, and then what tells it from that owner's other defects."""
    family = "+".join(sorted({family_of(operator) for operator in finding.ops}))
    place = place_of(finding)
    if finding.blamed:
        return finding.blamed, place or (finding.cause if finding.at_load else family)
    if finding.rule:
        # Shape inference and the kernel each need a check of their own.
        return family, finding.rule, finding.at_load and finding.verdict in FATAL
    if finding.verdict in FATAL:
        return family, finding.premise or place or finding.site, EMPTY in unusual_values(finding.case)
    if finding.verdict in (Verdict.HANG, Verdict.MEMORY, Verdict.WRONG_ERROR):
        return family, finding.verdict.value, finding.cause
    if is_composite(finding.case):
        return family, finding.cause
    if finding.verdict == Verdict.REFUSED_VALID:
        return family, finding.cause
    return family, finding.doubtful, needed_features(finding)


def place_of(finding: Finding) -> str | None:
    """The innermost function of a fault that is known by name, or else its kernel."""
    sure = [frame for frame in finding.frames if not frame.guess]
    return next((name for frame in sure if (name := frame.function or frame.kernel)), None)


def needed_features(finding: Finding) -> list[str]:
    """The attributes, types, values and options that a wrong result needs."""
    ports = ("input ", "output ")
    ordinary = sorted(each for each in finding.traits if each not in UNUSUAL_VALUES and not each.startswith(ports))
    ordinary.sort(key=SESSION_TRAITS.__contains__)
    return ordinary + [each for each in UNUSUAL_VALUES if each in finding.traits]
