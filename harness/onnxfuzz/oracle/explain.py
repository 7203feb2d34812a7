"""A case, its expectation and its outcome in plain words."""

from typing import Any

import numpy as np

from hypothesis_onnx.case import Case, Graph, Node, Settings
from hypothesis_onnx.expectation import Expectation
from onnxfuzz.oracle.compare import describe
from onnxfuzz.oracle.verdict import Judgement, Verdict
from onnxfuzz.runtime.outcome import Death, Outcome
from onnxfuzz.targets import refusals

_NEARBY = 1 << 17


def case_lines(case: Case) -> list[str]:
    lines = [f"{_node_text(node)}, opset {case.opsets.get(node.domain)}" for node in case.nodes]
    for name, value in case.values.items():
        delivery = case.delivery[name]
        lines.append(f"{name} = {describe(value, 16)}" + ("" if delivery == "undeclared" else f", {delivery}"))
    changed = [f"{key} {new}" for key, new, old in zip(Settings._fields, case.settings, Settings()) if new != old]
    if changed:
        lines.append(f"with {', '.join(changed)}")
    if case.earlier:
        lines.append(f"after {len(case.earlier)} earlier case(s) in the same process")
    return lines


def _node_text(node: Node) -> str:
    attrs = ", ".join(f"{name}={_attribute_text(value)}" for name, value in node.attrs.items())
    return f"{', '.join(node.outputs)} = {node.operator}{f'<{attrs}>' if attrs else ''}({', '.join(node.inputs)})"


def _attribute_text(value: Any) -> str:
    if isinstance(value, Graph):
        return f"{{{'; '.join(map(_node_text, value.nodes))}}}"
    if isinstance(value, list):
        return f"[{', '.join([*map(_attribute_text, value[:16]), *['...'] * (len(value) > 16)])}]"
    if isinstance(value, float):
        return str(np.float32(value))
    return describe(value) if isinstance(value, np.ndarray) else repr(value)


def expected_text(expectation: Expectation, judgement: Judgement) -> str:
    if judgement.difference:
        return judgement.difference.expected
    if expectation.kind == "invalid":
        rule = expectation.rules[0]
        named = " or ".join(f'{error.status or "an error"} with "{error.fragment}"' for error in rule.errors)
        return f"{named or 'an error'}, because the case breaks a rule: {rule.source}"
    if expectation.kind == "oversized":
        return "an error or a result; the case is valid but very large"
    if expectation.kind == "unspecified":
        return f"an error or a result, safely; the case is unspecified: {expectation.reason}"
    return ", ".join(map(describe, expectation.outputs)) if expectation.outputs else "a result"


def happened_text(outcome: Outcome, judgement: Judgement) -> str:
    if outcome.death:
        return _death_text(outcome.death)
    if outcome.damage:
        return f"the runtime {outcome.damage}"
    if outcome.refusal:
        when = "run" if outcome.refusal.at_run else "load"
        return f"{outcome.refusal.status} at {when}: {refusals.plain(outcome.refusal)[:300]}"
    if judgement.difference:
        return judgement.difference.actual
    returned = f"it returned {', '.join(map(describe, outcome.outputs or []))}"
    if judgement.verdict == Verdict.MEMORY:
        return f"it took {outcome.peak_memory >> 20} MB"
    return f"{returned}, and other values when unwritten memory held other bytes" if outcome.unstable else returned


def _death_text(death: Death) -> str:
    when = "while running" if death.at_run else "while loading the model"
    if death.deadlocked:
        return f"every thread waited for another {when}" + " or closing the session" * death.at_run
    if death.timed_out:
        return f"it did not end in time {when}"
    if death.in_guard and death.address is not None:
        for name, start, size in death.inputs:
            if 0 <= death.address - start - size < _NEARBY:
                return f"it touched byte {death.address - start} of input {name}, which has {size}, {when}"
            if 0 < start - death.address < _NEARBY:
                return f"it touched memory {start - death.address} bytes before input {name} {when}"
        return f"it touched memory outside a tensor {when}"
    lines = [line.strip() for line in death.log.splitlines() if line.strip()]
    last_words = next((line for line in lines if line.startswith("SUMMARY:")), " ".join(lines[:2]))[:300]
    how = f"died of {death.signal_name}" if death.signal else "exited"
    return f"the process {how} {when}" + (f": {last_words}" if last_words else "")
