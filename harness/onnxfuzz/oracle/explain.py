"""A case's expectation and its outcome in plain words."""

from hypothesis_onnx.expectation import Expectation
from onnxfuzz.oracle.compare import describe
from onnxfuzz.oracle.verdict import Judgement, Verdict
from onnxfuzz.runtime.outcome import Death, Outcome, Stray
from onnxfuzz.runtime.worker.protocol import FREED_FOREIGN
from onnxfuzz.targets import refusals

_NULL_PAGES = 1 << 16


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
    where = [f"first at step {outcome.step}"] if outcome.step else []
    often = [f"in {outcome.times} of {outcome.runs} runs"] if outcome.runs > 1 else []
    remark = f" ({', '.join(often + where)})" if outcome.times and judgement.is_finding and not outcome.damage else ""
    return _answer_text(outcome, judgement) + (remark if often or where else "")


def _answer_text(outcome: Outcome, judgement: Judgement) -> str:
    if outcome.death:
        return _death_text(outcome.death)
    if outcome.damage == FREED_FOREIGN or (outcome.damage and not outcome.damaged):
        return f"it {outcome.damage}"
    if outcome.damaged:
        return f"it wrote {_stray_text(outcome.damaged)}"
    if outcome.refusal:
        when = "a later run of the session" if outcome.from_later_run else "run" if outcome.refusal.at_run else "load"
        is_untold = outcome.denied_memory and not refusals.is_out_of_memory(outcome.refusal)
        starved = "it asked for more memory than it may have, and then gave " * is_untold
        return f"{starved}{outcome.refusal.status} at {when}: {refusals.plain(outcome.refusal)[:300]}"
    if judgement.difference:
        return judgement.difference.actual
    returned = f"it returned {', '.join(map(describe, outcome.outputs or []))}"
    if judgement.verdict == Verdict.MEMORY:
        return f"it took {outcome.peak_memory >> 20} MB"
    if outcome.from_later_run:
        return f"{returned} in a later run of the session, and other values in the first"
    return f"{returned}, and other values when unwritten memory held other bytes" if outcome.unstable else returned


def _death_text(death: Death) -> str:
    when = "while running" if death.at_run else "while loading the model"
    if death.deadlocked:
        return f"every thread waited for another {when}" + " or closing the session" * death.at_run
    if death.timed_out:
        return f"it did not end in time {when}"
    did = {"read": "read", "write": "wrote", None: "touched"}[death.access]
    if death.in_guard:
        return f"it {did} {_stray_text(death.stray) if death.stray else 'memory outside every tensor'} {when}"
    lines = [line.strip() for line in death.log.splitlines() if line.strip()]
    last_words = next((line for line in lines if line.startswith("SUMMARY:")), " ".join(lines[:2]))[:300]
    how = f"died of {death.signal_name}" if death.signal else "exited"
    if death.access and death.address is not None:
        when += f": it {did} through a {'null' if death.address < _NULL_PAGES else 'wild'} pointer"
    return f"the process {how} {when}" + (f": {last_words}" if last_words else "")


def _stray_text(stray: Stray) -> str:
    kind = "a constant" if stray.constant else "a buffer of the runtime"
    buffer = f"{kind if stray.input is None else f'input {stray.input}'} ({_bytes_text(stray.size)})"
    if stray.at < 0:
        return f"{_bytes_text(-stray.at)} before {buffer}"
    beyond = stray.at - stray.size
    if beyond < 0:
        return f"byte {stray.at} of {buffer}"
    return f"{_bytes_text(beyond) if beyond else 'just'} past the end of {buffer}"


def _bytes_text(count: int) -> str:
    return f"{count} byte{'s' * (count != 1)}"
