"""`onnxfuzz export`."""

from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, ProviderOption, console
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.export.bundle import FORMATS, Bundle, export
from onnxfuzz.export.subject import Subject, recorded_release, subject_of, telling_of_crashes
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.report.terminal import SECURITY_NOTE, say, verdict_style
from onnxfuzz.runtime.workers import on_each
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.replay import case_paths, cases_in
from onnxfuzz.triage.worst import worst_trial

_RUNTIME_HELP = "A release or an interpreter. Default: the installed one, or else the release that the finding is from."


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Case files, models and folders. Default: onnxfuzz-out/findings."),
    ] = None,
    chosen: Annotated[
        list[str] | None, typer.Option("--format", metavar="A,B", help=f"Of {', '.join(FORMATS)}. Default: all.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets a folder for each case.")] = common.DEFAULT_OUT
    / "exports",
    runtime: Annotated[str | None, typer.Option("--runtime", metavar="VERSION|PYTHON", help=_RUNTIME_HELP)] = None,
    provider: ProviderOption = CPU,
    cpu: common.CpuOption = None,
    declare: common.DeclareOption = None,
    memory: MemoryOption = common.DEFAULT_MEMORY_TEXT,
    json: JsonOption = None,
) -> None:
    """Write a finding as a standalone script, an ONNX test folder, a C++ test and a bug report."""
    formats = common.operator_names(chosen) or FORMATS
    if unknown := [name for name in formats if name not in FORMATS]:
        raise OnnxfuzzError(f"There is no format {unknown[0]!r}, only {', '.join(FORMATS)}.")
    given = paths or [common.DEFAULT_OUT / "findings"]
    # A folder may hold earlier exports, whose models are not new cases.
    files = [
        path for path in case_paths(given, common.notify) if path in given or path.resolve().parents[1] != out.resolve()
    ]
    if not files:
        raise OnnxfuzzError(f"There is no case file or model in {', '.join(map(str, given))}.")
    telling = telling_of_crashes(files)
    results: list[dict[str, Any]] = []
    errors: list[dict[str, str]] = []
    with ExitStack() as stack:
        models = stack.enter_context(closing(ModelReader()))

        @cache
        def harness_for(spec: str | None) -> Harness:
            return stack.enter_context(Harness(common.runtime_from(spec, provider, declare), memory=memory))

        def judged(path: Path) -> Subject:
            cases, harness = on_each(cases_in(path, models), cpus), harness_for(runtime)
            trial = worst_trial(harness, cases)
            settled = runtime or provider != CPU or trial.judgement.is_finding
            fixed = None
            release = None if settled else recorded_release(path)
            if release and release != harness.runtime.version:
                common.notify(f"{path} is {trial.verdict} on {harness.runtime.title}; using {release}.")
                harness = harness_for(release)
                fixed = None if trial.verdict == Verdict.UNSUPPORTED else trial
                trial = worst_trial(harness, cases)
            return subject_of(path, trial, harness, fixed, tells_of_a_crash=path in telling)

        cpus = harness_for(runtime).runtime.checked_cpus(cpu)
        for path in files:
            try:
                subject = judged(path)
                folder = _unused(out / subject.name, {each["folder"].lower() for each in results})
                results.append(_shown(path, subject, folder, export(subject, formats, folder)))
            except OnnxfuzzError as error:
                common.complain(str(error))
                errors.append({"path": str(path), "error": str(error)})
    if any(result["private"] for result in results):
        say(console, SECURITY_NOTE)
    common.write_json(json, {"exports": results, "errors": errors})
    raise typer.Exit(2 if errors or not all(result["files"] for result in results) else 0)


def _unused(folder: Path, taken: set[str]) -> Path:
    names = (
        folder.with_name(f"{folder.name}-{number}") if number > 1 else folder for number in range(1, len(taken) + 2)
    )
    return next(each for each in names if str(each).lower() not in taken)


def _shown(path: Path, subject: Subject, folder: Path, bundle: Bundle) -> dict[str, Any]:
    verdict, script = subject.trial.verdict, bundle.script
    names = dict.fromkeys(name.partition("/")[0] for name in bundle.files)
    say(console, f"{verdict:16} {folder}: {', '.join(names) or 'nothing'}", verdict_style(verdict))
    for name, reason in bundle.skipped.items():
        say(console, f"  no {name}: {reason}")
    for name, note in bundle.notes.items():
        say(console, f"  {name}: {note}")
    if script and not script.shows:
        say(console, f"  the script did not show the defect: {script.said}", "yellow")
    return {
        "path": str(path),
        "folder": str(folder),
        "verdict": verdict,
        "runtime": subject.harness.runtime.version,
        "private": subject.is_private,
        "files": bundle.files,
        "skipped": bundle.skipped,
        "notes": bundle.notes,
        "script": script and {"shows": script.shows, "needs": script.aid, "said": script.said},
    }
