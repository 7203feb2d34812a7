"""Write the formats of one case into its folder."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from onnxfuzz.export.bug_report import SCRIPT, bug_report
from onnxfuzz.export.cpp_test import cpp_test
from onnxfuzz.export.onnx_folder import DATA_SET, MODEL, onnx_files
from onnxfuzz.export.script import Script, standalone_script
from onnxfuzz.export.subject import NotExportableError, Subject
from onnxfuzz.files import write_whole

FORMATS = ("script", "onnx", "cpp", "report")


@dataclass
class Bundle:
    files: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # why a format is missing
    script: Script | None = None


def export(subject: Subject, formats: Collection[str], folder: Path) -> Bundle:
    bundle = Bundle()
    contents: dict[str, str | bytes] = {}
    with np.errstate(all="ignore"):
        for name in FORMATS:
            try:
                contents |= _contents(name, subject, bundle) if name in formats else {}
            except NotExportableError as error:
                bundle.skipped[name] = str(error)
    if subject.is_private and not (folder / ".gitignore").exists():
        write_whole(folder / ".gitignore", "# This may be an undisclosed vulnerability.\n*\n")
    if "onnx" in formats:
        # An earlier export's files would pass for this case's.
        for stale in (*folder.glob(f"{DATA_SET}/input_*.pb"), *folder.glob(f"{DATA_SET}/output_*.pb")):
            stale.unlink()
    for name, content in contents.items():
        write_whole(folder / name, content)
    if "onnx" in formats:
        (folder / DATA_SET).mkdir(exist_ok=True)
    bundle.files = list(contents)
    return bundle


def _contents(name: str, subject: Subject, bundle: Bundle) -> dict[str, str | bytes]:
    if name == "onnx":
        return dict(onnx_files(subject))
    if adapter := subject.harness.runtime.adapter:
        raise NotExportableError(f"this format is for ONNX Runtime, not {adapter.name}")
    if name == "cpp":
        text = cpp_test(subject)
        return {"test.cc": text, **({MODEL: onnx_files(subject)[MODEL]} if "\n  ModelTester " in text else {})}
    script = bundle.script = bundle.script or standalone_script(subject)
    return {SCRIPT: script.text, **({"report.md": bug_report(subject, script)} if name == "report" else {})}
