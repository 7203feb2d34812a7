"""What a failure looks like before it is shrunk."""

from typing import NamedTuple

from hypothesis_onnx.case import Case
from hypothesis_onnx.generation.graphs.parts import is_composite
from hypothesis_onnx.generation.sizes import is_large
from onnxfuzz.harness import GRAPHS
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.targets.cpus import NATIVE, SATURATION
from onnxfuzz.triage.traits import traits

# These have neither a rule nor a place in the code to tell two causes apart.
TOLD_BY_TRAITS = (Verdict.WRONG_RESULT, Verdict.UNSTABLE, Verdict.REFUSED_VALID)


class Symptom(NamedTuple):
    subject: str  # an operator, or all graphs
    signature: str
    verdict: Verdict
    place: tuple[object, ...] = ()  # a finding explains a failure only if all of this is the same
    traits: frozenset[str] = frozenset()
    opset: int = 0
    in_graph: bool = False  # whether a graph showed it, be it through one node's fault
    is_large: bool = False
    on_other_cpu: bool = False

    @classmethod
    def of(cls, trial: Trial) -> "Symptom":
        if trial.culprit:
            return cls.of(trial.culprit)._replace(in_graph=True)
        case, judgement, outcome = trial.case, trial.judgement, trial.outcome
        place = (trial.site, outcome.access, trial.expectation.reason, judgement.lenient, judgement.doubtful)
        telling = telling_traits(case, trial.verdict, trial.cause)
        if not is_composite(case):
            opset = case.opsets.get(case.nodes[0].domain, 0) if telling else 0
            families = (False, is_large(case), case.settings.cpu != NATIVE)
            return cls(case.operators[0], trial.signature, trial.verdict, place, telling, opset, *families)
        # Most of a graph's operators have no part in its failure, so they are traits and not its signature.
        cause = "at run" if judgement.blamed and outcome.refusal and outcome.refusal.at_run else trial.cause
        return cls(
            GRAPHS, f"{GRAPHS}: {trial.verdict}: {cause} {judgement.blamed}", trial.verdict, place, telling, 0, True
        )


def telling_traits(case: Case, verdict: Verdict, cause: str) -> frozenset[str]:
    """A documented deviation has been told from other causes already."""
    is_telling = (verdict in TOLD_BY_TRAITS or is_composite(case)) and cause != SATURATION
    return traits(case) if is_telling else frozenset()
