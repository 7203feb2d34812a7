"""A campaign learns what a provider takes."""

from onnxfuzz.campaign.job import Job
from onnxfuzz.campaign.plan import Plan, Slice
from onnxfuzz.campaign.tally import Tally
from onnxfuzz.engines.family import Scope
from onnxfuzz.runtime.resolve import resolve_runtime

# It needs declared shapes, takes only float, and needs a second input to be constant.
CHOOSY = """
import onnx
from onnx.reference import ReferenceEvaluator

class Adapter:
    name, version = "choosy", "1"

    def __init__(self, options):
        pass

    def load(self, model):
        model = onnx.load_from_string(model)
        fed = [each.type.tensor_type for each in model.graph.input]
        if len(fed) != 1 or fed[0].elem_type != onnx.TensorProto.FLOAT or not fed[0].HasField("shape"):
            raise NotImplementedError
        return ReferenceEvaluator(model)

    def run(self, loaded, feeds):
        return loaded.run(None, feeds)
"""


def test_most_cases_become_ones_that_a_choosy_runtime_runs(tmp_path):
    (tmp_path / "choosy.py").write_text(CHOOSY)
    job = Job(Plan(resolve_runtime(None, str(tmp_path / "choosy.py")), Scope(("Add",)), seed=1, guided=False))
    learning, tally = Tally(), Tally()
    try:
        for index in range(6):
            (tally if index > 1 else learning).add(job.fuzz(Slice(index, str(index), "Add", 2000, None)).counts, None)
    finally:
        job.close()
    assert tally.verdicts["match"] > 100, tally.verdicts
    assert tally.verdicts["unsupported"] < tally.cases / 4
