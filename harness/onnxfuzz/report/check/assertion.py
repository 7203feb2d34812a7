"""`onnxfuzz check` as an assertion in a test."""

import os
from collections.abc import Iterable
from pathlib import Path

from onnxfuzz.models.check.answer import PASSED, Summary
from onnxfuzz.models.check.checking import DEFAULT_SECONDS, Check
from onnxfuzz.report.check.text import last_line, screen
from onnxfuzz.report.text import printable
from onnxfuzz.runtime.resolve import resolve_runtime


def check_model(
    model: str | os.PathLike[str],
    *,
    runtime: str | None = None,
    against: str | None = None,
    cpu: str | Iterable[str] = (),
    inputs: str | os.PathLike[str] | None = None,
    seconds: float = DEFAULT_SECONDS,
) -> Summary:
    """Raise AssertionError unless the model passes. Returns what `onnxfuzz check --json` writes."""
    __tracebackhide__ = True
    tested, earlier = resolve_runtime(runtime), resolve_runtime(against) if against else None
    cpus = tested.checked_cpus([cpu] if isinstance(cpu, str) else cpu)
    summary = Check(Path(model), tested, earlier, cpus, Path(inputs) if inputs else None, seconds).run()
    if summary["answer"] != PASSED:
        raise AssertionError("\n".join(map(printable, [last_line(summary), "", *screen(summary)])))
    return summary
