"""Whether the model that a campaign fuzzed can itself meet a finding."""

from hypothesis_onnx.model_file import file_of
from onnxfuzz.triage.finding import Finding

YES, NO, PERHAPS = "yes", "no", "perhaps"


def met_by_model(finding: Finding) -> str:
    """A valid call has the model's operator, but its values or sizes may be ones that the model never produces."""
    return YES if file_of(finding.case) else NO if finding.kind == "invalid" else PERHAPS
