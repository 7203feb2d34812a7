"""`onnxfuzz bisect`."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from hypothesis_onnx.case import Case
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, console
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.export.subject import recorded_release
from onnxfuzz.files import write_whole
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.report.terminal import say, verdict_style
from onnxfuzz.runtime.releases import RELEASE, installable_releases, release_key
from onnxfuzz.runtime.resolve import LackingCpuError
from onnxfuzz.runtime.workers import on_each
from onnxfuzz.store.casefile import case_text, read_case
from onnxfuzz.store.folder import CampaignFolder
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.replay import case_paths, cases_in, recorded_finding
from onnxfuzz.targets.cpus import parse_cpus
from onnxfuzz.triage.bisecting import UNAVAILABLE, Bisection, History, Probe, latest_patches, probe, releases_between


def command(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A case file, a model, or a folder of them.")],
    oldest: Annotated[str | None, typer.Option("--from", metavar="VERSION", help="The oldest release to try.")] = None,
    newest: Annotated[str | None, typer.Option("--to", metavar="VERSION", help="The newest release to try.")] = None,
    named: Annotated[
        str | None,
        typer.Option("--releases", metavar="A,B", help="Search only these. An interpreter counts as the newest."),
    ] = None,
    every: Annotated[bool, typer.Option("--every", help="Try every release, not only those that decide.")] = False,
    cpu: common.CpuOption = None,
    declare: common.DeclareOption = None,
    memory: MemoryOption = common.DEFAULT_MEMORY_TEXT,
    json: JsonOption = None,
) -> None:
    """Find the releases that introduced and fixed a defect."""
    # Of a campaign's folder, only the findings have a history.
    files = case_paths([path / "findings" if (path / "findings").is_dir() else path], common.notify)
    if not files:
        raise OnnxfuzzError(f"There is no case file or model in {path}.")
    cpus = parse_cpus(cpu or ())
    given = list(dict.fromkeys(filter(None, map(str.strip, (named or "").split(",")))))
    builds = [each for each in given if not RELEASE.fullmatch(each)]
    for build in builds:
        common.runtime_from(build, CPU, declare)  # a mistyped name fails before any download
    wheels = sorted(set(given) - set(builds), key=release_key) if given else installable_releases()
    wheels = wheels and releases_between(wheels, oldest, newest)
    releases = [*wheels, *builds]

    results: list[dict[str, Any]] = []
    errors = []
    with ExitStack() as stack:
        models = stack.enter_context(closing(ModelReader()))
        search = _Search(stack, releases, set(releases) if every or given else latest_patches(wheels), declare, memory)
        for file in files:
            try:
                history = search.history(file, on_each(cases_in(file, models), cpus), every=every)
            except OnnxfuzzError as error:
                if not path.is_dir():
                    raise
                common.complain(str(error))
                errors.append({"path": str(file), "error": str(error)})
                continue
            if not cpus:  # a finding's history is that of its own processor
                _store(file, history)
            results.append({"path": str(file), **history.record})
            _show(history, releases, file.stem if path.is_dir() else None)
    common.write_json(json, {"results": results, "errors": errors} if path.is_dir() else results[0])
    for folder in set(filter(None, (_campaign_of(Path(each["path"])) for each in results))):
        from onnxfuzz.report.html import write_report

        common.notify(f"Report: {write_report(folder)}")
    unjudged = any(set(each["verdicts"].values()) <= {Verdict.UNSUPPORTED, UNAVAILABLE} for each in results)
    unfixed = any(each["last_failing"] and not each["fixed_in"] for each in results)
    raise typer.Exit(2 if errors else 1 if unfixed else 2 if unjudged else 0)


class _Search:
    """Keeps a worker for each release, which all the cases of a folder share."""

    def __init__(
        self, stack: ExitStack, releases: list[str], landmarks: set[str], declare: list[str] | None, memory: int
    ) -> None:
        self._stack, self._releases, self._landmarks = stack, releases, landmarks
        self._declare, self._memory = declare, memory
        self._harnesses: dict[str, Harness] = {}
        self._unavailable: dict[str, str] = {}

    def history(self, path: Path, cases: list[Case], *, every: bool) -> History:
        bisection = Bisection(self._releases, partial(self._probe, cases))
        if every:
            bisection.try_all()
        history = bisection.history({*self._landmarks, recorded_release(path) or self._releases[-1]})
        if all(found.verdict == UNAVAILABLE for found in history.probes.values()):
            raise OnnxfuzzError(f"No release could be installed and loaded. {next(iter(self._unavailable.values()))}")
        return history

    def _probe(self, cases: list[Case], release: str) -> Probe:
        if release not in self._unavailable:
            try:
                if release not in self._harnesses:
                    runtime = common.runtime_from(release, CPU, self._declare)
                    self._harnesses[release] = self._stack.enter_context(Harness(runtime, memory=self._memory))
                return probe(self._harnesses[release], cases)
            except LackingCpuError:
                raise
            except OnnxfuzzError as error:
                self._unavailable[release] = str(error)
        return Probe(UNAVAILABLE, detail=self._unavailable[release])


def _campaign_of(file: Path) -> Path | None:
    folder = CampaignFolder(file.parent.parent)
    return folder.path if file.parent == folder.findings and recorded_finding(file).get("verdict") else None


def _store(file: Path, history: History) -> None:
    """Only a campaign's own findings are changed."""
    if _campaign_of(file):
        case, record, notes = read_case(file)
        write_whole(file, case_text(case, record | {"history": history.record}, notes), durable=True, private=True)


def _show(history: History, releases: list[str], name: str | None) -> None:
    """A case with a `name` is one of many, and gets one line."""
    if name:
        say(console, f"{name}: {_conclusion(history, releases)}")
        return
    for release, found in history.probes.items():
        notes = "".join((f" ({found.rule})" if found.rule else "", f": {found.detail}" if found.detail else ""))
        say(console, f"{release:8} {found.verdict}{notes}", verdict_style(found.verdict))
    say(console, _conclusion(history, releases), "bold")


def _conclusion(history: History, releases: list[str]) -> str:
    first = history.first_failing
    if first is None:
        if all(found.verdict in (Verdict.UNSUPPORTED, UNAVAILABLE) for found in history.probes.values()):
            return "No release that was tried can run this case."
        untried = len(releases) - len(history.probes)
        return "No release that was tried fails." + (f" --every tries the other {untried}." if untried else "")
    if history.introduced_in:
        began = f"Introduced in {first}; {history.last_good} is free of it."
    elif first == releases[0]:
        began = f"Already in {first}, the oldest release searched."
    else:
        began = f"Already in {first}; the release before it cannot run this case, so the defect may be older."
    fixed, last = history.fixed_in, history.last_failing
    if fixed is None:
        ended = f"Not fixed: {last} still fails." if last == releases[-1] else f"No release after {last} shows a fix."
    elif releases[releases.index(fixed) - 1] == last:
        ended = f"Fixed in {fixed}."
    else:
        ended = f"Fixed in {fixed} at the latest; the releases since {last} cannot tell."
    return f"{began} {ended}"
