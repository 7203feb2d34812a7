"""Which defect a finding shows.

The id follows from one finding alone and holds no address. So it is the same in every campaign and on every build, and
two findings are never joined through a third.
"""

import re
from collections.abc import Mapping

from hypothesis_onnx.generation.graphs.parts import is_composite
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.targets.cpus import SATURATION, is_emulated
from onnxfuzz.targets.kinship import (
    error_kind,
    family_of,
    has_many_rewrites,
    is_descriptive,
    is_graph_error,
    pass_at,
)
from onnxfuzz.targets.malformed_file import malformed_file_of
from onnxfuzz.targets.source_tree import is_plumbing
from onnxfuzz.triage.file_defects import identity_of_file
from onnxfuzz.triage.finding import Finding, digest
from onnxfuzz.triage.programs import kernels_matter, program_needs
from onnxfuzz.triage.symptom import TOLD_BY_TRAITS
from onnxfuzz.triage.traits import EMPTY, EXTREME, INTEGER_TYPES, UNUSUAL_VALUES, unusual_values

_GRAPH = "graph"
_REMARK = re.compile(r" \((in \d+ of|first at step) .*\)$")


def defect_id(finding: Finding) -> str:
    subject, *particulars = (SATURATION,) if finding.cause == SATURATION else _identity(finding)
    # Another architecture has other kernels. An x86 level is left out, so that every x86 host gives the same id.
    particulars += ["emulated"] * any(map(is_emulated, finding.only_on))
    words = re.findall("[A-Za-z0-9]+", subject)
    return f"{'-'.join(words).lower()[:32] or 'case'}-{digest(subject, *particulars)[:6]}"


def _identity(finding: Finding) -> tuple[str, *tuple[object, ...]]:
    """What one fix would have to touch: first its owner, and then what tells it from that owner's other defects."""
    if malformed_file_of(finding.case):
        return identity_of_file(finding)
    family = "+".join(sorted({family_of(operator) for operator in finding.ops}))
    place = place_of(finding)
    if finding.case.program:
        owner = family if kernels_matter(finding.case, finding.verdict) else "session"
        return owner, program_needs(finding.case), finding.verdict.value, place or _error(finding)
    if blamed := finding.blamed or (pass_at(place or "") if not finding.rule else ""):
        if finding.verdict == Verdict.WRONG_RESULT:
            return blamed, finding.cause, family if has_many_rewrites(blamed) else ""
        return blamed, place or _error(finding), ""
    if finding.rule:
        # Shape inference and the kernel each need a check of their own.
        return family, _check(finding), finding.lenient, finding.at_load and finding.verdict in FATAL
    if finding.verdict in FATAL:
        return _of_crash(finding, family, place)
    if finding.verdict == Verdict.REFUSED_VALID:
        return _GRAPH if is_graph_error(finding.happened) else family, _error(finding)
    if finding.verdict not in TOLD_BY_TRAITS or is_composite(finding.case):
        return family, str(finding.verdict), finding.cause
    particulars = (finding.doubtful, *_of_wrong_result(finding))
    return family, *particulars


def _error(finding: Finding) -> str:
    if finding.verdict != Verdict.REFUSED_VALID:
        return finding.cause
    # The cause is cut short, often before the layers around the message end.
    return error_kind(_REMARK.sub("", finding.happened.partition(": ")[2]))


def _of_crash(finding: Finding, family: str, place: str | None) -> tuple[str, *tuple[object, ...]]:
    is_empty = EMPTY in unusual_values(finding.case)
    file = next((frame.file for frame in finding.frames if frame.file and not is_plumbing(frame.file)), None)
    if finding.at_load and not place and finding.case.packaging.features():
        return _GRAPH, file
    return family, finding.premise, place or file, is_empty


def _of_wrong_result(finding: Finding) -> tuple[object, ...]:
    """The most telling kind of what it needs. Shrinking often cannot rid a case of the lesser kinds."""
    features, attrs = finding.features, finding.case.nodes[0].attrs
    aspect = finding.cause if finding.cause in ("shape", "type") else ""
    if EMPTY in features and aspect:  # a kernel's early return, before it looks at its attributes
        return EMPTY, aspect
    if {INTEGER_TYPES, EXTREME} <= set(features):
        return INTEGER_TYPES, EXTREME
    attributes = [each for each in features if each.partition("=")[0] in attrs]
    # One mistake about attributes gives wrong values or a wrong shape, as the sizes fall.
    if choices := {_choice(each, attrs) for each in attributes if not is_descriptive(each.partition("=")[0])}:
        return (sorted(choices),)
    if EMPTY in features:
        return (EMPTY,)
    rest = [each for each in features if each not in attributes and not each.startswith("output ")]
    values = [EXTREME] * any(each in UNUSUAL_VALUES for each in rest)
    inputs = [each for each in rest if each.startswith("input ")]
    return values or inputs or rest, aspect


def _choice(feature: str, attrs: Mapping[str, object]) -> str:
    """Modes that begin alike, such as SAME_UPPER and SAME_LOWER, mostly share their code. So do those of one list."""
    name = feature.partition("=")[0]
    mode = re.match(r"\w+=[^_]+", feature)
    return mode[0] if mode and isinstance(attrs[name], str) else name


def _check(finding: Finding) -> str | None:
    """The check that a kernel lacks. One fix checks the length of all its lists, or the size of all its scalars."""
    subject, _, kind = (finding.rule or "").rpartition("-")
    is_list = kind == "length" and subject in finding.case.nodes[0].attrs
    return kind if is_list or kind in ("single", "scalar") else finding.rule


def place_of(finding: Finding) -> str | None:
    """The innermost function of a fault that is known by name and is no part of every stack, or else its kernel."""
    sure = [
        frame for frame in finding.frames if not frame.guess and (frame.kernel or not is_plumbing(frame.file or ""))
    ]
    return next((name for frame in sure if (name := frame.function or frame.kernel)), None)
