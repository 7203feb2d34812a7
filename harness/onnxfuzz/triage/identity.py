"""Which defect a finding shows.

The id follows from one finding alone and holds no address. So it is the same in every campaign and on every build, and
two findings are never joined through a third.
"""

import re

from hypothesis_onnx.generation.graphs.parts import is_composite
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.targets.cpus import SATURATION, is_emulated
from onnxfuzz.targets.kinship import family_of
from onnxfuzz.targets.malformed_file import malformed_file_of
from onnxfuzz.targets.source_tree import is_plumbing
from onnxfuzz.triage.file_defects import identity_of_file
from onnxfuzz.triage.finding import Finding, digest
from onnxfuzz.triage.programs import kernels_matter, program_needs
from onnxfuzz.triage.symptom import TOLD_BY_TRAITS
from onnxfuzz.triage.traits import EMPTY, unusual_values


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
        return owner, program_needs(finding.case), finding.verdict.value, place or finding.site or finding.cause
    if finding.blamed:
        return finding.blamed, place or finding.cause, family if finding.verdict == Verdict.WRONG_RESULT else ""
    if (features := finding.case.packaging.features()) and finding.verdict == Verdict.REFUSED_VALID:
        # Reading a file goes wrong whatever the operators are, and a message names any that matters.
        return features[0], finding.cause
    if finding.rule:
        # Shape inference and the kernel each need a check of their own.
        return family, _check(finding), finding.lenient, finding.at_load and finding.verdict in FATAL
    if finding.verdict in FATAL:
        return family, finding.premise, place or finding.site, EMPTY in unusual_values(finding.case)
    if finding.verdict not in TOLD_BY_TRAITS or is_composite(finding.case):
        return family, str(finding.verdict), finding.cause
    # The modes of one attribute, such as SAME_UPPER and SAME_LOWER, mostly share their code.
    needs = [re.sub(r"(=[A-Z]+)_.*", r"\1", each) for each in finding.features]
    attributes = [each for each in needs if each.partition("=")[0] in finding.case.nodes[0].attrs]
    # One mistake about attributes gives wrong values, a wrong shape or a refusal, as the sizes fall.
    if len(attributes) > (finding.verdict == Verdict.REFUSED_VALID):
        return family, finding.doubtful, needs
    if finding.verdict == Verdict.REFUSED_VALID:
        return family, finding.cause
    return family, finding.doubtful, needs, finding.cause if finding.cause in ("shape", "type") else ""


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
