"""A campaign learns what a provider takes."""

from collections import Counter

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


def test_operators_that_a_runtime_lacks_cost_few_cases_and_hide_no_other(tmp_path):
    taken, lacking = ("Abs", "Neg", "Floor", "Ceil", "Sign", "Relu"), ("Exp", "Log", "Sin", "Cos", "Tan", "Sqrt")
    refusing = f"if model.graph.node[0].op_type in {lacking} or len(fed) != 1"
    (tmp_path / "choosy.py").write_text(CHOOSY.replace("if len(fed) != 1", refusing))
    operators = [each for pair in zip(taken, lacking) for each in pair]
    job = Job(Plan(resolve_runtime(None, str(tmp_path / "choosy.py")), Scope(tuple(operators)), seed=1, guided=False))
    tally = Tally()
    try:
        for index, operator in enumerate(operators):
            tally.add(job.fuzz(Slice(index, str(index), operator, 128, None)).counts, None)
    finally:
        job.close()
    assert tally.accepted_operators == set(taken)
    assert all(3 <= tally.by_operator[each].total() <= 6 for each in lacking[-3:]), tally.by_operator
    # What the first operators have shown of types holds for the later ones.
    later = sum((tally.by_operator[each] for each in taken[-3:]), Counter())
    assert later["match"] > 30
    assert later["unsupported"] < later.total() / 8
