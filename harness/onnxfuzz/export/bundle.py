"""Write the formats of one case into its folder."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onnxfuzz.export import cpp_test, onnx_folder
from onnxfuzz.export.bug_report import SCRIPT, bug_report
from onnxfuzz.export.destination import RECORD, write_export
from onnxfuzz.export.malformed import file_itself
from onnxfuzz.export.script import Script, standalone_script
from onnxfuzz.export.subject import Form, NotExportableError, Subject
from onnxfuzz.targets.cpus import NATIVE
from onnxfuzz.targets.malformed_file import malformed_file_of

FORMATS = ("script", "onnx", "cpp", "report")
_REPORT = "report.md"
# What an earlier export of each format may have left, which would pass for this case's.
_FILES = {"script": (SCRIPT,), "onnx": onnx_folder.FILES, "cpp": cpp_test.FILES, "report": (_REPORT,)}


@dataclass
class Bundle:
    files: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # why a format is missing
    notes: dict[str, str] = field(default_factory=dict)  # what a format needs to show the defect
    script: Script | None = None


def export(subject: Subject, formats: Collection[str], folder: Path) -> Bundle:
    bundle = Bundle()
    contents: dict[str, bytes] = {}
    for name in [each for each in FORMATS if each in formats]:
        try:
            with np.errstate(all="ignore"):
                files, note = _form(name, subject, bundle)
        except NotExportableError as error:
            bundle.skipped[name] = str(error)
        else:
            contents |= files
            if name in ("onnx", "cpp") and (cpu := subject.trial.case.settings.cpu) != NATIVE:
                note = "; ".join(filter(None, (f"it was judged on {cpu}, and may pass on another processor", note)))
            bundle.notes |= {name: note} if note else {}
    # A script from when the case was still a finding is worth keeping, and so is its report.
    replaced = [name for name in formats if name not in bundle.skipped or name in ("onnx", "cpp")]
    write_export(folder, contents, [each for name in replaced for each in _FILES[name]], private=subject.is_private)
    if onnx_folder.MODEL in contents and not malformed_file_of(subject.trial.case):
        (folder / onnx_folder.DATA_SET).mkdir(exist_ok=True)
    bundle.files = list(contents)
    return bundle


def _form(name: str, subject: Subject, bundle: Bundle) -> Form:
    if name == "onnx":
        file = malformed_file_of(subject.trial.case)
        form = file_itself(file) if file else onnx_folder.onnx_folder(subject)
        if taken := form.files.keys() & {SCRIPT, _REPORT, *cpp_test.FILES, RECORD, ".gitignore"}:
            raise NotExportableError(f"its external data has the name of another exported file, {min(taken)}")
        return form
    if adapter := subject.harness.runtime.adapter:
        raise NotExportableError(f"this format is for ONNX Runtime, not {adapter.name}")
    if name == "cpp":
        if malformed_file_of(subject.trial.case):
            raise NotExportableError("OpTester builds a model itself, and the case needs a file's own bytes")
        return cpp_test.cpp_test(subject, lambda: _script(subject, bundle))
    script = _script(subject, bundle)
    report = {_REPORT: bug_report(subject, script).encode()} if name == "report" else {}
    return Form({SCRIPT: script.text.encode(), **report})


def _script(subject: Subject, bundle: Bundle) -> Script:
    bundle.script = bundle.script or standalone_script(subject)
    return bundle.script
