"""Folders of cases: adding to a regression corpus, merging campaigns, and dropping what adds no coverage."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import fields
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hypothesis_onnx.case import Case
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import write_whole
from onnxfuzz.harness import GRAPHS, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.casefile import StoredCase, case_text, read_case
from onnxfuzz.store.coverage import covering_trials
from onnxfuzz.store.folder import CampaignFolder, file_stem
from onnxfuzz.store.forms import is_model
from onnxfuzz.store.model_files import ModelReader
from onnxfuzz.store.replay import case_paths, cases_in
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.spelling import MisspeltError
from onnxfuzz.triage.symptom import Symptom
from onnxfuzz.triage.worst import worst_trial

_LONGEST_NAME = 100
# A corpus is shared, and the rest of a finding's record tells of one build on one machine.
_SHARED = (
    "signature",
    "verdict",
    "rule",
    "expected",
    "happened",
    "runtime",
    "provider",
    "released",
    "report",
    "history",
)
_OWN_KEYS = {"unconfirmed", *(each.name for each in fields(Finding))}
# The names that a campaign and `merge` give to the files of `coverage/`.
_COVERAGE_NAME = re.compile(r"[\w.]+-([0-9a-f]{8}){1,2}\.json")

# Is told of each file that cannot be used, which does not stop the rest.
Complain = Callable[[str], None]


def _digest(case: Case) -> str:
    """The same for every spelling of a case."""
    return hashlib.sha256(case_text(case).encode()).hexdigest()[:16]


def _safe_name(text: str) -> str:
    return "-".join(map(file_stem, text.split("-"))).strip(".-")[:_LONGEST_NAME] or "case"


def _read_all(paths: Iterable[Path], complain: Complain) -> Iterator[tuple[Path, StoredCase]]:
    with closing(ModelReader()) as models:
        for path in paths:
            try:
                if not is_model(path):
                    yield path, read_case(path, models)
            except OnnxfuzzError as error:
                complain(str(error))


def users_keys(record: dict[str, Any]) -> dict[str, Any]:
    """What someone added to a finding's record by hand."""
    return {key: value for key, value in record.items() if key not in _OWN_KEYS}


def unused_path(path: Path) -> Path:
    """This path if nothing is there, or else the same with a number."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not (each.exists() or each.is_symlink()))


class Added(NamedTuple):
    source: Path
    path: Path  # in the corpus
    verdict: str
    is_new: bool


def add(
    harness: Harness, paths: Iterable[Path], corpus: Path, complain: Complain, *, disclosed: bool
) -> Iterator[Added]:
    """Copy cases into a corpus. Unless it is `disclosed`, one that crashes this runtime stays out."""
    present = case_paths([corpus]) if corpus.exists() else []
    held = {_digest(stored.case): path for path, stored in _read_all(present, complain)}
    with closing(ModelReader()) as models:
        for source in paths:
            try:
                stored = None if is_model(source) else read_case(source, models)
                trial = worst_trial(harness, [stored.case] if stored else cases_in(source, models))
                record, notes = (stored.finding, stored.notes) if stored else ({}, {})
            except MisspeltError as error:
                complain(f"Cannot run {source}: {error}")
                continue
            except OnnxfuzzError as error:
                complain(str(error))
                continue
            digest = _digest(trial.case)
            if digest in held:
                yield Added(source, held[digest], trial.verdict, False)
            elif trial.verdict in FATAL and not disclosed:
                complain(
                    f"{source} is left out: it is {trial.verdict} on {harness.runtime.title}, which may"
                    " be an undisclosed vulnerability. Name a fixed build with --runtime, or if the defect is public"
                    " or the corpus private, pass --disclosed."
                )
            else:
                path = corpus / f"{_safe_name(source.stem)}.json"
                held[digest] = path = unused_path(path.with_stem(f"{path.stem}-{digest}") if path.exists() else path)
                write_whole(path, case_text(trial.case, _shared_record(record, trial, harness.runtime), notes))
                yield Added(source, path, trial.verdict, True)


def _shared_record(stored: dict[str, Any], trial: Trial, runtime: Runtime) -> dict[str, Any]:
    record = stored or (Finding.of(trial, runtime).record if trial.judgement.is_finding else {})
    shared = {key: record[key] for key in _SHARED if key in record and (record[key] is not None or key == "rule")}
    return shared | users_keys(record)


class Merged(NamedTuple):
    findings: int  # that were added
    coverage: int
    repeats: int


class _Held(NamedTuple):
    path: Path
    elements: int


def merge(paths: Sequence[Path], into: CampaignFolder, complain: Complain) -> Merged:
    """Gather cases in a folder that a campaign can resume. Of findings with one id, the smallest is kept."""
    for model in (path for path in paths if is_model(path)):
        complain(f"{model} is left out: it is a model. `onnxfuzz corpus add` makes a case file of it.")
    into.prepare()
    held: dict[object, _Held] = {}
    for path, stored in _read_all(case_paths(filter(Path.exists, _folders_of(into))), complain):
        key = _identity(stored.finding, _digest(stored.case))
        if key not in held or path.stem == key:
            held[key] = _Held(path, stored.case.elements)
    findings = coverage = repeats = 0
    for source, stored in _read_all(paths, complain):
        digest = _digest(stored.case)
        key = _identity(stored.finding, digest)
        if key in held:
            held[key] = _join(held[key], stored, into)
            repeats += 1
            continue
        if stored.finding:
            folder = into.unconfirmed if stored.finding.get("unconfirmed") else into.findings
            path = folder / f"{_safe_name(str(stored.finding.get('id') or f'{source.stem}-{digest}'))}.json"
        else:
            path = into.coverage / f"{_target(source, stored.case)}-{digest}.json"
        held[key] = _Held(unused_path(path), stored.case.elements)
        write_whole(held[key].path, case_text(*stored), private=True)
        findings += bool(stored.finding)
        coverage += not stored.finding
    return Merged(findings, coverage, repeats)


def _folders_of(campaign: CampaignFolder) -> tuple[Path, ...]:
    return campaign.findings, campaign.unconfirmed, campaign.coverage


def _join(held: _Held, new: StoredCase, into: CampaignFolder) -> _Held:
    """The smaller case stays, with what users added to either. A file that a user named or linked is left alone."""
    is_smaller = new.case.elements < held.elements
    if not (is_smaller or new.notes or users_keys(new.finding)):
        return held
    old = read_case(held.path)
    is_ours = held.path.parent in _folders_of(into) and not held.path.is_symlink()
    if not is_ours or ("id" in old.finding and held.path.stem != _safe_name(str(old.finding["id"]))):
        return held
    case, record, _ = new if is_smaller else old
    added = _both(users_keys(old.finding), users_keys(new.finding))
    links = {key: each.finding[key] for each in (new, old) for key in ("report", "history") if each.finding.get(key)}
    joined = (record | links | added, _both(old.notes, new.notes))
    if is_smaller or joined != old[1:]:
        write_whole(held.path, case_text(case, *joined), private=True)
    return _Held(held.path, case.elements)


def _both(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Where two users wrote different things under one key, it gets a list of both."""
    joined = new | old
    for key in old.keys() & new.keys():
        kept, offered = (each[key] if type(each[key]) is list else [each[key]] for each in (old, new))
        if more := [each for each in offered if each not in kept]:
            joined[key] = kept + more
    return joined


def _identity(record: dict[str, Any], digest: str) -> object:
    """One case may be a finding on two runtimes, and a seed besides."""
    return str(record["id"]) if record.get("id") else (digest, str(record.get("signature") or bool(record)))


def _target(source: Path, case: Case) -> str:
    """A campaign looks for a target's cases by the start of their names."""
    named = source.stem.rpartition("-")[0] if source.parent.name == "coverage" else ""
    return file_stem(named or (case.operators[0] if len(case.nodes) == 1 else GRAPHS))[:_LONGEST_NAME]


class Minimized(NamedTuple):
    needless: list[Path]
    blocks: int  # each was seen in a case that stays


def minimize(runtime: Runtime, memory: int, paths: Iterable[Path], complain: Complain) -> Minimized:
    """The files that onnxfuzz wrote, that have no finding or note, and that reach no block that the others miss.

    A block is reported once in a worker's life, so one pass finds the cases that add to those before them. The
    first pass takes the smallest first. The second goes backwards, and drops the cases that later ones cover.
    """
    ours = (path for path in paths if _COVERAGE_NAME.fullmatch(path.name) and not path.is_symlink())
    plain = [path for path, (case, record, notes) in _read_all(ours, complain) if not (record or notes or case.earlier)]
    plain.sort(key=lambda path: path.stat().st_size)
    first = _contributing(runtime, memory, plain)
    second = _contributing(runtime, memory, list(reversed(first)))
    reached = {block for blocks in second.values() for block in blocks}
    # A few blocks depend on the state of the heap, and the second pass may miss them.
    kept = second.keys() | {path for path, blocks in first.items() if not reached.issuperset(blocks)}
    blocks = runtime.build.code_map.count_blocks(np.fromiter(reached.union(*first.values()), np.uint32))
    return Minimized([path for path in plain if path not in kept], blocks)


def _contributing(runtime: Runtime, memory: int, paths: list[Path]) -> dict[Path, list[int]]:
    """The cases to keep, in order, with the blocks that each added."""
    kept = {}
    symptoms: set[Symptom] = set()
    cases = (read_case(path).case for path in paths)
    for trial, path in zip(covering_trials(runtime, memory, cases), paths):
        known = len(symptoms)
        if trial.judgement.is_finding:
            symptoms.add(Symptom.of(trial))
        # A runtime that lacks a case's kernel cannot say what the case is worth.
        if trial.outcome.blocks or len(symptoms) > known or trial.verdict == Verdict.UNSUPPORTED:
            kept[path] = memoryview(trial.outcome.blocks).cast("I").tolist()
    return kept
