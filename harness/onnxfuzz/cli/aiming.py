"""`--source` and `--diff`: from what a user names to the scope of a campaign."""

import math
import sys
from dataclasses import replace
from pathlib import Path

from onnxfuzz.campaign.survey import survey
from onnxfuzz.cli import common
from onnxfuzz.engines.family import Aim, Scope
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.native.sources import files_in_diff, is_native_source, sources_named
from onnxfuzz.report.text import listed
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.targets.cpus import has_own_code
from onnxfuzz.targets.source_tree import MLAS_FOLDER, is_of_a_kernel

LARGEST_DIFF = 256 << 20
_FEW = 8
_PATIENCE = 0.05  # of the campaign's time, for trying one family


def aimed(
    scope: Scope, runtime: Runtime, patterns: list[str], diff: Path | None, seed: int, seconds: float | None
) -> Scope:
    """A change to files of which no code is known may do anything, so then the scope stays whole."""
    if scope.model:
        raise OnnxfuzzError("--source and --diff choose their own cases, so they cannot be used with --model.")
    changed = list(filter(is_native_source, _changed_files(diff))) if diff else []
    atlas, files, unknown = sources_named(common.atlas_of(runtime), [*patterns, *changed], with_partners=True)
    if misspelt := [each for each in unknown if each in patterns and MLAS_FOLDER not in each]:
        raise common.unknown_sources(misspelt)
    if unknown:
        common.notify(f"No code of this build is known to come from {listed(unknown, _FEW)}.")
    of_mlas = _users_of_mlas(scope, runtime) if any(MLAS_FOLDER in each for each in unknown) else ()
    if not files:
        common.notify(
            "Aiming at the operators that use MLAS." if of_mlas else "There is no file to aim at, so all is fuzzed."
        )
        return replace(scope, operators=of_mlas or scope.operators)
    common.notify(f"Learning which cases reach {listed((Path(each).name for each in sorted(files)), _FEW)}")
    known = tuple(each for each in (*patterns, *changed) if each not in unknown)
    others = {file for file in files if not is_of_a_kernel(file)}
    aim = Aim(known, atlas.points_of(files).tobytes(), atlas.points_of(others).tobytes())
    aim = survey(runtime, scope, aim, seed, _PATIENCE * (seconds or math.inf))
    if aim.shares:
        aim = replace(aim, shares=tuple((dict.fromkeys(of_mlas, 1.0) | dict(aim.shares)).items()))
        common.notify(f"Aiming at {listed((target for target, _ in aim.shares), _FEW)}.")
    else:
        common.notify("No kind of case reaches that code more than another, so all is fuzzed.")
    return replace(scope, aim=aim)


def _users_of_mlas(scope: Scope, runtime: Runtime) -> tuple[str, ...]:
    return tuple(filter(has_own_code, scope.operators or runtime.catalogue.operators))


def _changed_files(diff: Path) -> list[str]:
    name = "The input" if diff == Path("-") else str(diff)
    try:
        with sys.stdin.buffer if diff == Path("-") else diff.open("rb") as file:
            content = file.read(LARGEST_DIFF + 1)
    except OSError as error:
        raise OnnxfuzzError(f"Cannot read {diff}: {error.strerror}.") from None
    if len(content) > LARGEST_DIFF:
        raise OnnxfuzzError(f"{name} is over the limit of {LARGEST_DIFF >> 20} MB for a diff.")
    if not (files := files_in_diff(content)):
        raise OnnxfuzzError(f"{name} names no changed file. --diff takes what `git diff` prints.")
    return files
