"""The verdict on a malformed file: it loads and runs safely or is refused, in time and memory that fit its size."""

from collections.abc import Callable
from dataclasses import replace

from hypothesis_onnx.case import Case, operator_name
from hypothesis_onnx.declaration import declarations
from hypothesis_onnx.expectation import Expectation
from hypothesis_onnx.generation.malformed import rules
from hypothesis_onnx.generation.malformed.flaws import domain_of
from hypothesis_onnx.generation.malformed.tensor_flaws import tensor_flaw
from hypothesis_onnx.model_file import stored_outputs_of
from hypothesis_onnx.rules import Assumption
from hypothesis_onnx.schemas.catalogue import Catalogue
from onnxfuzz.oracle.compare import Difference, describe
from onnxfuzz.oracle.given import as_given
from onnxfuzz.oracle.verdict import Judgement, Verdict, judge
from onnxfuzz.runtime.outcome import Outcome
from onnxfuzz.runtime.worker.protocol import UNFEEDABLE
from onnxfuzz.targets import refusals
from onnxfuzz.targets.malformed_file import ADAPTER_NAME, MalformedFile, malformed_case

Run = Callable[[Case], Outcome]

NO_RULE = "no reference reads its file"
READ_OUTSIDE, CLAIMS_TOO_MUCH = "read a file outside the model's folder", "made a tensor that is larger than its data"
# The work of loading may grow exponentially with such a file.
MULTIPLYING = (rules.FUNCTION_EXPANSION.name, rules.NESTING.name)
_WAYS_OUT = (rules.EXTERNAL_PATH.name, rules.EXTERNAL_LINK.name)
# A file that crashes may break these too, but that is not why.
_COSMETIC = (rules.GRAPH_NAME.name, rules.NODE_NAMES.name, rules.IN_ORDER.name, rules.IR_VERSION.name)
_SETTLED_AT_LOAD = (*_WAYS_OUT, rules.OPSET_IMPORT.name, rules.NESTING.name, rules.FUNCTION_UNIQUE.name)
# An output that holds unwritten memory is the fault of the file only if a tensor lacks data.
_LACKS_DATA = (rules.TENSOR_SHORT.name, rules.TENSOR_FIELD.name, rules.EXTERNAL_RANGE.name)
# It computes at load, and a model may ask for any amount of work.
_COMPUTING_PASS = "ConstantFolding"
_MEMORY_FLOOR, _MEMORY_FACTOR = 1 << 24, 100
_AS_BOOL = b"\0" + b"\1" * 255


def expect_of_file(file: MalformedFile, catalogue: Catalogue) -> Expectation:
    broken = rules.in_order(file.flaws(catalogue))
    if not broken:
        return Expectation("unspecified", reason=NO_RULE)
    if isinstance(broken[0], Assumption):
        reason = f'it breaks "{broken[0].source.rstrip(".")}"'
        return Expectation("unspecified", rules=broken, reason=reason, assumption=broken[0].name)
    return Expectation("invalid", rules=broken, lenient=True)


def judge_file(case: Case, file: MalformedFile, expectation: Expectation, outcome: Outcome, run: Run) -> Judgement:
    """`run` gives the outcome of a case that differs in one respect, to learn what the runtime did."""
    rule = expectation.rules[0].name if expectation.rules else None
    if excess := _excess(file, outcome):
        rerun = None if rule in MULTIPLYING else run
        is_asked_for = rules.SPARSE_VAST in expectation.rules or not _is_of_loading(case, file, outcome, rerun)
        return Judgement(Verdict.UNCHECKED) if is_asked_for else Judgement(excess, rule, "" if rule else "at load")
    if outcome.death or outcome.damage:
        judgement, at_run = judge(case, expectation, outcome), not outcome.death or outcome.death.at_run
        is_innocent = rule in _COSMETIC or (at_run and rule in _SETTLED_AT_LOAD)
        return judgement._replace(rule=None, detail="unspecified") if is_innocent else judgement
    if outcome.refusal:
        if outcome.refusal.status == UNFEEDABLE or (not rule and refusals.is_unsupported(outcome.refusal)):
            return Judgement(Verdict.UNSUPPORTED)
        judgement = Judgement(Verdict.REJECTED, rule)
    else:
        judgement = _judge_result(case, file, expectation, outcome, run)
    return as_given(case, outcome, judgement, run) if stored_outputs_of(case) else judgement


def _excess(file: MalformedFile, outcome: Outcome) -> Verdict | None:
    if outcome.death:
        return Verdict.HANG if outcome.death.timed_out and not outcome.death.deadlocked else None
    if not outcome.refusal or outcome.damage:
        return None
    is_starved = outcome.denied_memory or refusals.is_out_of_memory(outcome.refusal)
    is_greedy = not outcome.refusal.at_run and outcome.peak_memory > _MEMORY_FLOOR + _MEMORY_FACTOR * file.size
    return Verdict.MEMORY if is_starved or is_greedy else None


def _is_of_loading(case: Case, file: MalformedFile, outcome: Outcome, run: Run | None) -> bool:
    """Whether time or memory ran out before any node had computed anything. With no `run`, any load counts."""
    ending = outcome.death or outcome.refusal
    if ending is None or ending.at_run:
        return False
    settings = case.settings
    if run is None or settings.optimization == "none":
        return True
    unfolded = replace(case, settings=settings._replace(disabled_passes=(*settings.disabled_passes, _COMPUTING_PASS)))
    again = run(unfolded)
    outcome.blocks += again.blocks
    return bool(_excess(file, again)) and _is_of_loading(unfolded, file, again, None)


def _judge_result(case: Case, file: MalformedFile, expectation: Expectation, outcome: Outcome, run: Run) -> Judgement:
    rule = expectation.rules[0].name if expectation.rules else None
    if rule in _WAYS_OUT:
        # If it matters that the decoy is empty, the runtime has opened it.
        if run(malformed_case(replace(file, is_decoy_empty=True), case.values, case.settings)).outputs is None:
            return _harm(Verdict.OUT_OF_BOUNDS, rule, READ_OUTSIDE)
    elif file.name == ADAPTER_NAME and rules.TENSOR_SHORT in expectation.rules:
        return _harm(Verdict.OUT_OF_BOUNDS, rules.TENSOR_SHORT.name, CLAIMS_TOO_MUCH)
    elif outcome.unstable and rule in _LACKS_DATA and _is_deterministic(file):
        return Judgement(Verdict.UNSTABLE, rule)
    elif rule == rules.TENSOR_BOOL.name and not outcome.unstable and _is_deterministic(file):
        due = run(malformed_case(with_plain_bools(file), case.values, case.settings))
        if due.outputs is not None and _contents(due) != _contents(outcome):
            right, given = (", ".join(map(describe, each.outputs or ())) for each in (due, outcome))
            wrong = Difference("values", f"an error, or {right}, as with bytes of 0 and 1", given)
            return Judgement(Verdict.WRONG_RESULT, rule, "values", wrong)
    if expectation.kind == "invalid":
        return Judgement(Verdict.ACCEPTED_INVALID, rule, lenient=True)
    return Judgement(Verdict.UNCHECKED)


def _harm(verdict: Verdict, rule: str | None, deed: str) -> Judgement:
    return Judgement(verdict, rule, deed, Difference("safety", "an error", f"it {deed}"))


def with_plain_bools(file: MalformedFile) -> MalformedFile:
    tree = file.tree
    assert tree is not None
    for path, tensor in tree.sites["Tensor"]:
        if tensor_flaw(tensor, file.beside) is rules.TENSOR_BOOL:
            tree = tree.with_at(path, tensor.but(raw_data=tensor["raw_data"].translate(_AS_BOOL)))
    return MalformedFile.of_tree(tree, file.name, file.beside)


def _contents(outcome: Outcome) -> list[object]:
    """A bool that is only passed on may keep its byte."""
    arrays = [each for each in outcome.outputs or () if hasattr(each, "tobytes") and each.dtype.kind != "O"]
    return [(each.shape, each.tobytes().translate(_AS_BOOL if each.dtype.kind == "b" else None)) for each in arrays]


def _is_deterministic(file: MalformedFile) -> bool:
    nodes = file.tree.all("Node") if file.tree else []
    declared = [declarations().get(operator_name(domain_of(node), node["op_type"])) for node in nodes]
    return all(each.deterministic for each in declared if each)
