"""What is known of a defect, in the words that the terminal, the page and a bug report share."""

from typing import Any

from onnxfuzz.native.frame import Frame
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.targets.cpus import SATURATION, SATURATION_REMEDY, only_on_text
from onnxfuzz.triage.defects import Defect
from onnxfuzz.triage.impact import MEANINGS

VERDICT_MEANINGS = {
    Verdict.OUT_OF_BOUNDS: "The runtime touched memory outside a tensor, or wrote to an input.",
    Verdict.CRASH: "The process died.",
    Verdict.HANG: "A small case did not end.",
    Verdict.MEMORY: "A small case took far too much memory.",
    Verdict.UNSTABLE: "The output depends on unwritten memory, or varies between runs.",
    Verdict.WRONG_RESULT: "A valid case gave another result than the reference.",
    Verdict.ACCEPTED_INVALID: "A case that breaks a rule returned a result.",
    Verdict.REFUSED_VALID: "A valid case was refused.",
    Verdict.WRONG_ERROR: "An invalid case was refused by accident, or with another error than its rule names.",
    Verdict.UNCHECKED: "The case ran safely, but no reference can say whether the result is right.",
    Verdict.REJECTED: "An invalid, oversized or unspecified case was refused cleanly.",
    Verdict.MATCH: "A valid case gave the reference's result.",
    Verdict.UNSUPPORTED: "The runtime has no kernel for the case, or says that it lacks the feature.",
}


def facts_of(defect: Defect) -> dict[str, str]:
    """Only those that are known, by their labels."""
    facts = {
        "impact": f"{defect.impact}: {MEANINGS[defect.impact]}",
        "needs": ", ".join(defect.needs),
        "cpu": only_on_text(defect.only_on),
        "remedy": SATURATION_REMEDY * (defect.findings[0].cause == SATURATION),
        "spec": "It does not settle this point, so the runtime may be right." * defect.doubtful,
        "regression": "The runtime that the campaign compared with does not have it." * defect.regressed,
        "releases": history_text(defect.history),
        "report": defect.report or "",
    }
    return {label: text for label, text in facts.items() if text}


def history_text(history: dict[str, Any] | None) -> str:
    """What `bisect` found, such as "began in 1.21.0, fixed in 1.25.0"."""
    if not history:
        return ""
    began, first, last, fixed = map(history.get, ("introduced_in", "first_failing", "last_failing", "fixed_in"))
    start = f"began in {began}" if began else f"as old as {first} or older" if first else "in no release that was tried"
    end = f"fixed in {fixed}" if fixed else f"still in {last}" if last else ""
    return ", ".join(filter(None, (start, end)))


def stack_lines(frames: list[Frame]) -> list[str]:
    """The innermost first."""
    return [f"#{depth:<2} {_frame_text(frame)}" for depth, frame in enumerate(frames)]


def _frame_text(frame: Frame) -> str:
    name = frame.function or (f"in {frame.kernel}" if frame.kernel else None)
    place = frame.file and (f"{frame.file}:{frame.line}" if frame.line else frame.file)
    known = [each for each in (name, place) if each]
    return " ".join([*known, *["(a guess)"] * bool(known and frame.guess), f"[{frame.offset:#x}]"])
