"""Options and output that several commands share."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import write_whole
from onnxfuzz.native.atlas import Atlas
from onnxfuzz.report.terminal import say
from onnxfuzz.runtime.resolve import Runtime, resolve_runtime
from onnxfuzz.targets.cpus import CPUS, NATIVE


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has seen enough, as `head` has, changes neither the work nor its exit status."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


console, error_console = _Console(highlight=False), _Console(highlight=False, stderr=True)

_SECONDS = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    "ms": 0.001,
}
_AMOUNT = r"\s*(\d+(?:\.\d*)?|\.\d+)\s*([a-z]*)\s*"
_BYTES = {"": 1 << 20, "m": 1 << 20, "mb": 1 << 20, "mib": 1 << 20, "g": 1 << 30, "gb": 1 << 30, "gib": 1 << 30}
_SMALLEST_MEMORY = 64 << 20


def _quantity(text: str, units: Mapping[str, float], example: str) -> float:
    """Several amounts add up, as in `1h30m`, if each has its unit."""
    spelled = str(text).lower()
    parts = re.findall(_AMOUNT, spelled)
    is_clear = not re.sub(_AMOUNT, "", spelled) and all(
        unit in units and (unit or len(parts) == 1) for _, unit in parts
    )
    if not is_clear or not (total := sum(float(number) * units[unit] for number, unit in parts)):
        raise typer.BadParameter(f"{text!r} is not a positive amount such as {example}.")
    return total


def parse_duration(text: str) -> float:
    return _quantity(text, _SECONDS, "30s, 10m, 1h30m or 1d")


def parse_memory(text: str) -> int:
    size = int(_quantity(text, _BYTES, "512M or 4G"))
    if size < _SMALLEST_MEMORY:
        raise typer.BadParameter(f"a worker needs at least {_SMALLEST_MEMORY >> 20}M.")
    return size


RuntimeOption = Annotated[
    str | None,
    typer.Option(
        "--runtime",
        metavar="VERSION|PYTHON",
        help="A release, installed into a cache on first use, or an interpreter. Default: the installed one.",
    ),
]
ProviderOption = Annotated[
    str,
    typer.Option(
        "--provider",
        metavar="NAME[:KEY=VALUE,...]",
        help="An execution provider, or another runtime: wasm, tract, onnx.reference, onnx.backend or an adapter file.",
    ),
]
CpuOption = Annotated[
    list[str] | None, typer.Option("--cpu", metavar="A,B", help=f"Run on these processors: {', '.join(CPUS)}.")
]
DeclareOption = Annotated[
    list[str] | None,
    typer.Option(
        "--declare",
        metavar="FILE|MODULE",
        envvar="ONNXFUZZ_DECLARE",
        help="A Python file or module that declares operators of your own.",
    ),
]
AgainstOption = Annotated[
    str | None,
    typer.Option("--against", metavar="VERSION|PYTHON", help="Run each case there too. Only a regression then fails."),
]
BaselineOption = Annotated[
    Path | None, typer.Option("--baseline", metavar="FILE", help="Accepted findings, which do not fail the run.")
]
SourceOption = Annotated[
    list[str] | None,
    typer.Option("--source", metavar="GLOB", help="Source files of the runtime, such as 'cpu/tensor/pad*'."),
]
JunitOption = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Also write JUnit XML.")]
MarkdownOption = Annotated[
    Path | None, typer.Option("--markdown", metavar="FILE", help="Also write a Markdown job summary.")
]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Print no reproducers, as a public log needs.")]
MemoryOption = Annotated[
    int, typer.Option("--memory", parser=parse_memory, metavar="SIZE", help="What one case may allocate.")
]
JsonOption = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Also write the result as JSON.")]
VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Show everything in full.")]
DEFAULT_OUT = Path("onnxfuzz-out")
DEFAULT_MEMORY_TEXT: Any = "256M"


def notify(message: str) -> None:
    say(error_console, message)


def complain(message: str) -> None:
    say(error_console, f"onnxfuzz: {message}", "red")


def runtime_from(spec: str | None, provider: str, declared: list[str] | None = None) -> Runtime:
    return resolve_runtime(spec, provider, notify, declared or ())


def earlier_runtime(spec: str | None, tested: Runtime, cpus: Sequence[str]) -> Runtime | None:
    """That of `--against`. If it is the tested runtime itself, what is compared is `--cpu` with this machine."""
    earlier = runtime_from(spec, tested.provider_spec, list(tested.declared)) if spec else None
    return earlier.on(NATIVE) if earlier and cpus and earlier.is_same_build(tested) else earlier


def atlas_of(runtime: Runtime) -> Atlas:
    if not runtime.points_file(notify):
        raise OnnxfuzzError("Code is told apart by native coverage, which needs ONNX Runtime on Linux on x86-64.")
    return runtime.build.atlas


def unknown_sources(patterns: list[str]) -> OnnxfuzzError:
    return OnnxfuzzError(
        f"No code of this build is known to come from {', '.join(patterns)}. `onnxfuzz reach -v` lists the known files."
    )


def operator_names(given: list[str] | None) -> list[str]:
    """Names separated by commas or spaces, in one option or several."""
    return [name for text in given or () for name in re.split(r"[,\s]+", text) if name]


def write_json(path: Path | None, result: dict[str, Any]) -> None:
    if path:
        write_output(path, json.dumps(result, indent=1) + "\n", private=True)


def write_for_ci(result: dict[str, Any], junit: Path | None, markdown: Path | None) -> None:
    if junit:
        from onnxfuzz.report.junit import junit_xml

        write_output(junit, junit_xml(result))
    if markdown:
        from onnxfuzz.report.markdown import job_summary

        write_output(markdown, job_summary(result))


def write_output(path: Path, text: str, *, private: bool = False) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout, which must not be replaced
        with suppress(BrokenPipeError):
            path.write_text(text, "utf-8")
    else:
        write_whole(path, text, private=private)
