"""The exports of a malformed file, where those of a model will not do."""

import textwrap

import jinja2

from hypothesis_onnx.generation.malformed import external
from onnxfuzz.export.python_source import feeds_source, file_source
from onnxfuzz.export.subject import Form, NotExportableError, Subject
from onnxfuzz.oracle.malformed import CLAIMS_TOO_MUCH, READ_OUTSIDE, with_plain_bools
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.report.terminal import SECURITY_NOTE
from onnxfuzz.runtime.worker.backend import OPTIMIZATION_LEVELS
from onnxfuzz.targets.malformed_file import ADAPTER_NAME, MalformedFile, malformed_file_of

_TEXT = "model.txt"


def file_itself(file: MalformedFile) -> Form:
    if file.decoy_size is not None:
        raise NotExportableError("the model names a file outside its folder, which only the script makes for it")
    text = "".join(f"{line}\n" for line in file.lines()).encode()
    note = f"it is no test: it holds the file's own bytes, and {_TEXT} says what they are"
    return Form({_TEXT: text, **file.beside, file.name: file.content}, note)


def own_script(subject: Subject) -> str | None:
    """None where the usual script can show the defect: it loads and runs one model in one folder."""
    trial, file = subject.trial, malformed_file_of(subject.trial.case)
    compares = trial.verdict == Verdict.WRONG_RESULT and bool(trial.judgement.rule)
    if file is None or not (compares or file.name == ADAPTER_NAME or file.decoy_size is not None):
        return None
    notes = [*subject.evidence, *([SECURITY_NOTE] if subject.is_private else [])]
    source = file_source(file) + feeds_source(trial.case, guarded=False)
    loader = jinja2.PackageLoader("onnxfuzz.export")
    templates = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return templates.get_template("malformed.py.jinja").render(
        notes=[line for note in notes for line in textwrap.wrap(note, 110)] + ["", *file.lines()],
        uses=lambda helper: f"{helper}(" in source,
        raw_outputs=False,
        steps=[],
        verdict=trial.verdict,
        guarded=False,
        files=file_source(file),
        plain_files=file_source(with_plain_bools(file)) if compares else None,
        name=ascii(file.name),
        is_adapter=file.name == ADAPTER_NAME,
        feeds=feeds_source(trial.case, guarded=False),
        level=OPTIMIZATION_LEVELS[trial.case.settings.optimization],
        decoy_size=file.decoy_size,
        external=external,
        must_refuse=trial.judgement.detail in (READ_OUTSIDE, CLAIMS_TOO_MUCH) or trial.judgement.lenient,
    )
