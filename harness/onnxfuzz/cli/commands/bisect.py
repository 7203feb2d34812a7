"""`onnxfuzz bisect`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.cli.common import JsonOption, MemoryOption, console
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.export.subject import recorded_release
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.report.terminal import say, verdict_style
from onnxfuzz.runtime.releases import RELEASE, installable_releases, release_key
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.replay import cases_in
from onnxfuzz.triage.bisecting import UNAVAILABLE, Bisection, History, Probe, latest_patches, probe, releases_between


def command(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A case file or a model.")],
    oldest: Annotated[str | None, typer.Option("--from", metavar="VERSION", help="The oldest release to try.")] = None,
    newest: Annotated[str | None, typer.Option("--to", metavar="VERSION", help="The newest release to try.")] = None,
    named: Annotated[
        str | None,
        typer.Option("--releases", metavar="A,B", help="Search only these. An interpreter counts as the newest."),
    ] = None,
    every: Annotated[bool, typer.Option("--every", help="Try every release, not only those that decide.")] = False,
    declare: common.DeclareOption = None,
    memory: MemoryOption = common.DEFAULT_MEMORY_TEXT,
    json: JsonOption = None,
) -> None:
    """Find the releases that introduced and fixed a defect."""
    with closing(ModelReader()) as models:
        cases = cases_in(path, models)
    given = list(dict.fromkeys(filter(None, map(str.strip, (named or "").split(",")))))
    builds = [each for each in given if not RELEASE.fullmatch(each)]
    for build in builds:
        common.runtime_from(build, CPU, declare)  # a mistyped name fails before any download
    wheels = sorted(set(given) - set(builds), key=release_key) if given else installable_releases()
    wheels = wheels and releases_between(wheels, oldest, newest)
    releases = [*wheels, *builds]

    def try_release(release: str) -> Probe:
        try:
            return probe(common.runtime_from(release, CPU, declare), cases, memory)
        except OnnxfuzzError as error:
            return Probe(UNAVAILABLE, detail=str(error))

    bisection = Bisection(releases, try_release)
    if every:
        bisection.try_all()
    found_on = recorded_release(path) or releases[-1]
    history = bisection.history(set(releases) if every or given else {*latest_patches(wheels), found_on})
    for release, found in history.probes.items():
        notes = "".join((f" ({found.rule})" if found.rule else "", f": {found.detail}" if found.detail else ""))
        say(console, f"{release:8} {found.verdict}{notes}", verdict_style(found.verdict))
    verdicts = {release: found.verdict for release, found in history.probes.items()}
    if set(verdicts.values()) == {UNAVAILABLE}:
        raise OnnxfuzzError("No release could be installed and loaded.")
    say(console, _conclusion(history, releases), "bold")
    ends = ("introduced_in", "fixed_in", "first_failing", "last_failing")
    common.write_json(json, {"verdicts": verdicts, **{name: getattr(history, name) for name in ends}})
    raise typer.Exit(1 if history.last_failing and not history.fixed_in else 0)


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
