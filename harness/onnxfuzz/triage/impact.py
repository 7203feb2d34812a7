"""What a finding does to a user."""

import re
from enum import StrEnum

from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.targets.kinship import is_internal
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.traits import unusual_values

# The C library's words for bookkeeping that something has overwritten.
_CORRUPTION = re.compile(r"(malloc|free|realloc|munmap_chunk)\(\)|double free|corrupted|stack smashing")


class Impact(StrEnum):
    """The worst first."""

    WRITE = "write"
    CRASH_ON_VALID = "crash-on-valid"
    WRONG_RESULT = "wrong-result"
    CRASH_ON_HOSTILE = "crash-on-hostile"
    REFUSAL = "refusal"
    EXHAUSTION = "exhaustion"
    EDGE_CASE = "edge-case"
    MISSING_CHECK = "missing-check"
    DOUBTFUL = "doubtful"
    LENIENCY = "leniency"

    @property
    def rank(self) -> int:
        return list(MEANINGS).index(self)


MEANINGS = {
    Impact.WRITE: "It writes outside a buffer, or into its caller's input.",
    Impact.CRASH_ON_VALID: "A valid model with ordinary values crashes, hangs or reads outside a buffer.",
    Impact.WRONG_RESULT: "A valid model with ordinary values gets a wrong result.",
    Impact.CRASH_ON_HOSTILE: "An invalid or unusual model crashes or reads outside a buffer.",
    Impact.REFUSAL: "A valid model with ordinary values is refused.",
    Impact.EXHAUSTION: "A small invalid or unusual model takes unbounded time or memory.",
    Impact.EDGE_CASE: "A valid but unusual model gets a wrong result or is refused.",
    Impact.MISSING_CHECK: "An invalid model runs, or is refused with the wrong error.",
    Impact.DOUBTFUL: "Runtime and reference differ on a point that the spec does not settle.",
    Impact.LENIENCY: "An invalid model runs, and no harm comes of it.",
}


def unusual_needs(finding: Finding) -> list[str]:
    """What the case needs that real models, run with default options, seldom have."""
    case = finding.case
    needs = {
        "an internal operator": any(map(is_internal, finding.ops)),
        "options that are not the default": not case.settings.prepack or case.settings.disabled_passes,
        "an input that ends at a page's edge": finding.within_padding,
        "earlier cases in the same process": case.earlier,
    }
    return [*sorted(unusual_values(case)), *(need for need, has in needs.items() if has)]


def is_write(finding: Finding) -> bool:
    return finding.access == "write" or (finding.verdict in FATAL and bool(_CORRUPTION.search(finding.log)))


def impact_of(finding: Finding) -> Impact:
    verdict = finding.verdict
    ordinary = finding.kind == "valid" and not unusual_needs(finding)
    if is_write(finding):
        return Impact.WRITE
    if verdict in FATAL:
        return Impact.CRASH_ON_VALID if ordinary else Impact.CRASH_ON_HOSTILE
    if verdict in (Verdict.HANG, Verdict.MEMORY):
        return Impact.CRASH_ON_VALID if ordinary and verdict == Verdict.HANG else Impact.EXHAUSTION
    if finding.lenient or finding.doubtful:
        return Impact.LENIENCY if finding.lenient else Impact.DOUBTFUL
    if verdict in (Verdict.ACCEPTED_INVALID, Verdict.WRONG_ERROR):
        return Impact.MISSING_CHECK
    if not ordinary:
        return Impact.EDGE_CASE
    return Impact.REFUSAL if verdict == Verdict.REFUSED_VALID else Impact.WRONG_RESULT
