"""What a failure looks like before it is shrunk."""

from typing import NamedTuple

from hypothesis_onnx.case import Case
from hypothesis_onnx.generation.graphs.parts import is_composite
from onnxfuzz.harness import GRAPHS
from onnxfuzz.oracle.answers import SESSIONS
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.targets.cpus import SATURATION
from onnxfuzz.targets.malformed_file import MALFORMED, malformed_file_of
from onnxfuzz.triage.file_shrinking import crash_site
from onnxfuzz.triage.programs import kernels_matter, program_needs
from onnxfuzz.triage.traits import traits

# These have neither a rule nor a place in the code to tell two causes apart.
TOLD_BY_TRAITS = (Verdict.WRONG_RESULT, Verdict.UNSTABLE, Verdict.REFUSED_VALID)


class Symptom(NamedTuple):
    subject: str  # an operator, or a family of cases
    signature: str
    verdict: Verdict
    place: tuple[object, ...] = ()  # a finding explains a failure only if all of this is the same
    traits: frozenset[str] = frozenset()
    opset: int = 0

    @classmethod
    def of(cls, trial: Trial) -> "Symptom":
        if trial.culprit:
            return cls.of(trial.culprit)
        case, judgement, outcome = trial.case, trial.judgement, trial.outcome
        place = (trial.site, outcome.access, trial.expectation.reason, judgement.lenient, judgement.doubtful)
        telling = telling_traits(case, trial.verdict, trial.cause)
        if malformed_file_of(case):
            # Each place in the code gets its own share of triage, whatever rules the file breaks besides.
            site = crash_site(trial)
            signature = trial.signature if site is None else f"{MALFORMED}: {trial.verdict}: at {site:#x}"
            return cls(MALFORMED, signature, trial.verdict, (judgement.rule, *outcome.stack[: 3 * bool(site)]))
        if case.program:
            # One defect of sessions may show with any operator.
            needs = [*program_needs(case), *(case.operators if kernels_matter(case, trial.verdict) else ())]
            return cls(SESSIONS, f"{SESSIONS}: {trial.verdict}: {trial.cause}", trial.verdict, place, frozenset(needs))
        if not is_composite(case):
            opset = case.opsets.get(case.nodes[0].domain, 0) if telling else 0
            return cls(case.operators[0], trial.signature, trial.verdict, place, telling, opset)
        # Most of a graph's operators have no part in its failure, so they are traits and not its signature.
        cause = "at run" if judgement.blamed and outcome.refusal and outcome.refusal.at_run else trial.cause
        return cls(GRAPHS, f"{GRAPHS}: {trial.verdict}: {cause} {judgement.blamed}", trial.verdict, place, telling)


def telling_traits(case: Case, verdict: Verdict, cause: str) -> frozenset[str]:
    """A documented deviation has been told from other causes already."""
    is_telling = (verdict in TOLD_BY_TRAITS or is_composite(case) or case.program) and cause != SATURATION
    return traits(case) if is_telling and not malformed_file_of(case) else frozenset()
