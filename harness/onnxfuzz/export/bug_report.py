"""The text of a report, under the headings of ONNX Runtime's general issue template."""

import importlib.metadata
import platform
import re

from hypothesis_onnx.case import case_lines
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.export.script import Script
from onnxfuzz.export.subject import Subject
from onnxfuzz.report.facts import facts_of, stack_lines
from onnxfuzz.report.terminal import SECURITY_NOTE
from onnxfuzz.report.text import printable

SCRIPT = "repro.py"
# GitHub takes 65,536 characters.
_LONGEST_INLINE = 50_000
_PLATFORMS = {"Linux": "Linux", "Windows": "Windows", "Darwin": "Mac"}
_ARCHITECTURES = {"x86_64": "X64", "AMD64": "X64", "aarch64": "ARM64", "arm64": "ARM64", "ARM64": "ARM64"}
_PLAIN = re.compile(r"""(?!.*www\.)([A-Za-z0-9 ,.;"'()=+/-]|: |(?<=\w)(_|::)(?=[A-Za-z0-9]))*""")
_UNKNOWN = "Other / Unknown"


def bug_report(subject: Subject, script: Script) -> str:
    trial, runtime = subject.trial, subject.harness.runtime
    defect = subject.defect
    lines = [*subject.evidence[1:], "", *map(printable, case_lines(trial.case))]
    facts = [f"- {label.capitalize()}: {_prose(text)}" for label, text in facts_of(defect).items()]
    description = ["\n".join(facts), _block("\n".join(lines))]
    if stack := stack_lines(defect.findings[0].frames):
        description += ["The stack, innermost call first:", _block("\n".join(map(printable, stack)))]
    if trial.judgement.blamed:
        description.append(f"It begins when the optimiser pass {_span(trial.judgement.blamed)} is enabled.")
    if trial.outcome.death and (log := trial.outcome.death.log.strip()):
        description += ["The process printed:", _block("\n".join(map(printable, log.splitlines())))]
    # A wheel of an interpreter's own may be a release or a local build.
    released = runtime.site or (runtime.spec is None and not _installed_from_a_file())
    fields = {
        "Describe the issue": "\n\n".join(description),
        "To reproduce": _steps(script),
        "Urgency": "Found by fuzzing with onnxfuzz. Its effect on deployed models is not known.",
        "Platform": _PLATFORMS.get(platform.system(), _UNKNOWN),
        "OS Version": _span(platform.platform()),
        "ONNX Runtime Installation": "Released Package" if released else _UNKNOWN,
        "ONNX Runtime Version or Commit ID": _span(runtime.version),
        "ONNX Runtime API": "Python",
        "Architecture": _ARCHITECTURES.get(platform.machine(), _UNKNOWN),
        "Execution Provider": "Default CPU" if runtime.provider == CPU else _span(runtime.provider),
        "Execution Provider Library Version": "Not applicable" if runtime.provider == CPU else "Not recorded",
    }
    if subject.is_private:
        where = f"**Do not open a public issue.** {SECURITY_NOTE}"
    else:
        where = "For a new issue, of the kind General: https://github.com/microsoft/onnxruntime/issues"
    return (
        "\n\n".join([f"# {_prose(defect.title)}", where, *(f"### {name}\n\n{text}" for name, text in fields.items())])
        + "\n"
    )


def _installed_from_a_file() -> bool:
    installed = importlib.metadata.distributions(name="onnxruntime")
    return all(each.read_text("direct_url.json") for each in installed)


def _steps(script: Script) -> str:
    steps = (
        f"Run `python {SCRIPT}`. It needs onnx, numpy and onnxruntime, and exits with status 1 while the defect shows."
    )
    if script.shows:
        steps += f" It ends with:\n\n{_block(printable(script.said))}"
    else:
        steps += " It did not show the defect when it was exported; `onnxfuzz replay` on the case file does."
    inline = len(script.text) <= _LONGEST_INLINE
    return f"{steps}\n\n{_block(script.text.rstrip(), 'python') if inline else f'Attach `{SCRIPT}`.'}"


def _fence(text: str, shortest: int) -> str:
    """More backticks than the text has in a row, so that nothing in it ends the code."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _block(text: str, language: str = "text") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _prose(text: str) -> str:
    """As it is, to be copied into a form, unless Markdown or GitHub could take any of it for more than text."""
    return text if _PLAIN.fullmatch(text) else _span(text)


def _span(text: str) -> str:
    text = printable(text)[:400] or " "
    fence, space = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{space}{text}{space}{fence}"
