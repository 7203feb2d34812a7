"""The pytest plugin. It loads in every pytest run of an environment, so it imports nothing else until it is used."""

import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from onnxfuzz.testing import Checker

_SETTINGS = {
    "runtime": ("VERSION|PYTHON", "The ONNX Runtime to test: a release or an interpreter. Default: the installed one."),
    "provider": ("NAME", "The execution provider."),
    "cpu": ("A,B", "The processors that every case runs on, such as native,avx2. Default: each case's own."),
    "baseline": ("FILE", "The accepted findings. Default: onnxfuzz-baseline.json, if there is one."),
    "out": ("DIR", "Where failing cases are stored. Default: onnxfuzz-out."),
}
_QUIET = "Name each finding and never show its case, for logs that others can read."


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("onnxfuzz")
    for name, (metavar, text) in _SETTINGS.items():
        group.addoption(f"--onnxfuzz-{name}", metavar=metavar, help=text)
        parser.addini(f"onnxfuzz_{name}", text)
    group.addoption("--onnxfuzz-quiet", action="store_true", help=_QUIET)


def _text(config: pytest.Config, name: str) -> str | None:
    return config.getoption(f"onnxfuzz_{name}") or config.getini(f"onnxfuzz_{name}") or None


def _path(config: pytest.Config, name: str) -> Path | None:
    """An option's path starts where pytest was called, and that of a configuration file beside that file."""
    if given := config.getoption(f"onnxfuzz_{name}"):
        return config.invocation_params.dir / str(given)
    text = _text(config, name)
    return (config.inipath.parent if config.inipath else config.rootpath) / text if text else None


@pytest.fixture(scope="session")
def onnxfuzz(pytestconfig: pytest.Config) -> Iterator["Checker"]:
    """Judges cases on ONNX Runtime, in a worker process: `onnxfuzz.check(case)` raises for a finding."""
    from hypothesis_onnx.schemas.catalogue import CPU
    from onnxfuzz.errors import OnnxfuzzError
    from onnxfuzz.harness import Harness
    from onnxfuzz.runtime.resolve import resolve_runtime
    from onnxfuzz.store.baseline import DEFAULT_NAME, Baseline
    from onnxfuzz.testing import Checker

    try:
        # That is where `onnxfuzz baseline accept` writes it.
        usual = (folder / DEFAULT_NAME for folder in (pytestconfig.rootpath, pytestconfig.invocation_params.dir))
        accepted = _path(pytestconfig, "baseline") or next(filter(Path.exists, usual), None)
        baseline = Baseline.read(accepted) if accepted else Baseline()
        runtime = resolve_runtime(_text(pytestconfig, "runtime"), _text(pytestconfig, "provider") or CPU)
        cpus = runtime.checked_cpus([_text(pytestconfig, "cpu") or ""])
    except OnnxfuzzError as error:
        raise pytest.fail.Exception(f"onnxfuzz: {error}", pytrace=False) from None
    with Harness(runtime) as harness, closing(Checker(harness, baseline, cpus)) as checker:
        yield checker


# Outermost, so that it sees what Hypothesis's plugin adds to a report.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and call.excinfo and "onnxfuzz.testing" in sys.modules:
        from onnxfuzz.testing import findings_in, store_findings

        errors = findings_in(call.excinfo.value)
        commands = store_findings(errors, _path(item.config, "out") or item.config.rootpath / "onnxfuzz-out")
        if errors and item.config.getoption("onnxfuzz_quiet"):
            # Even a mild finding's rule may be the one that another case crashes on.
            report.longrepr = "\n".join(f"{'+'.join(each.finding.ops)}: {each.finding.verdict}" for each in errors)
            report.sections = []
        elif commands:
            report.sections.append(("onnxfuzz: reproduce", "\n".join(commands)))
    return report
