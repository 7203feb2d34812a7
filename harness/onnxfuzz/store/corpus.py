"""Folders of cases: adding to a regression corpus, merging campaigns, and dropping what adds no coverage."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from hypothesis_onnx.case import Case
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.files import write_whole
from onnxfuzz.harness import GRAPHS, Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.runtime.resolve import Runtime
from onnxfuzz.store.casefile import StoredCase, case_text, read_case
from onnxfuzz.store.folder import CampaignFolder, file_stem
from onnxfuzz.store.model_files import MODEL_SUFFIXES, ModelReader
from onnxfuzz.store.replay import case_paths, cases_in
from onnxfuzz.triage.finding import Finding
from onnxfuzz.triage.ledger import Symptom
from onnxfuzz.triage.worst import worst_trial

_BATCH = 64
_LONGEST_NAME = 100
# A corpus is shared, and the rest of a finding's record tells of one build on one machine.
_SHARED = ("signature", "verdict", "rule", "expected", "happened", "runtime", "provider")

# Is told of each file that cannot be used, which does not stop the rest.
Complain = Callable[[str], None]


def _digest(case: Case) -> str:
    """The same for every spelling of a case."""
    return hashlib.sha256(case_text(case).encode()).hexdigest()[:16]


def _safe_name(text: str) -> str:
    return "-".join(map(file_stem, text.split("-"))).strip(".-")[:_LONGEST_NAME] or "case"


def _read_all(paths: Iterable[Path], complain: Complain) -> Iterator[tuple[Path, StoredCase]]:
    for path in paths:
        try:
            if path.suffix not in MODEL_SUFFIXES:
                yield path, read_case(path)
        except OnnxfuzzError as error:
            complain(str(error))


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
                trial = worst_trial(harness, cases_in(source, models))
                record = {} if source.suffix in MODEL_SUFFIXES else read_case(source).finding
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
                held[digest] = path = path.with_stem(f"{path.stem}-{digest}") if path.exists() else path
                write_whole(path, case_text(trial.case, _shared_record(record, trial, harness.runtime)))
                yield Added(source, path, trial.verdict, True)


def _shared_record(stored: dict[str, Any], trial: Trial, runtime: Runtime) -> dict[str, Any]:
    record = stored or (Finding.of(trial, runtime).record if trial.judgement.is_finding else {})
    return {key: record[key] for key in _SHARED if key in record}


class Merged(NamedTuple):
    findings: int  # that were added
    coverage: int
    repeats: int


def merge(sources: Sequence[Path], into: CampaignFolder, complain: Complain) -> Merged:
    """Gather cases in a folder that a campaign can resume. Of findings with one id, the smallest is kept."""
    paths = case_paths(sources)
    for model in (path for path in paths if path.suffix in MODEL_SUFFIXES):
        complain(f"{model} is left out: it is a model. `onnxfuzz corpus add` makes a case file of it.")
    into.prepare()
    held: set[tuple[str, str]] = set()
    sizes: dict[Path, int] = {}
    for path, (case, record) in _read_all(case_paths([into.findings, into.coverage]), complain):
        held.add((_digest(case), _identity(record)))
        sizes[path] = case.elements
    findings = coverage = repeats = 0
    for source, (case, record) in _read_all(paths, complain):
        digest, identity = _digest(case), _identity(record)
        if record:
            path = into.findings / f"{_safe_name(str(record.get('id') or f'{source.stem}-{digest}'))}.json"
        else:
            path = into.coverage / f"{_target(source, case)}-{digest}.json"
        repeated = (digest, identity) in held or path in sizes
        if (digest, identity) not in held and case.elements < sizes.get(path, case.elements + 1):
            write_whole(path, case_text(case, record))
            sizes[path] = case.elements
        held.add((digest, identity))
        repeats += repeated
        findings += bool(record) and not repeated
        coverage += not record and not repeated
    return Merged(findings, coverage, repeats)


def _identity(record: dict[str, Any]) -> str:
    """One case may be a finding on two runtimes, and a seed besides."""
    return str(record.get("id") or record.get("signature") or bool(record))


def _target(source: Path, case: Case) -> str:
    """A campaign looks for a target's cases by the start of their names."""
    named = source.stem.rpartition("-")[0] if source.parent.name == "coverage" else ""
    return file_stem(named or (case.operators[0] if len(case.nodes) == 1 else GRAPHS))[:_LONGEST_NAME]


class Minimized(NamedTuple):
    needless: list[Path]
    blocks: int  # each was seen in a case that stays


def minimize(runtime: Runtime, memory: int, paths: Iterable[Path], complain: Complain) -> Minimized:
    """The case files that are no finding and reach no native block that the others miss.

    A block is reported once in a worker's life, so one pass finds the cases that add to those before them. The
    first pass takes the smallest first. The second goes backwards, and drops the cases that later ones cover.
    """
    plain = [path for path, stored in _read_all(paths, complain) if not stored.finding and not stored.case.earlier]
    plain.sort(key=lambda path: path.stat().st_size)
    first = _contributing(runtime, memory, plain)
    second = _contributing(runtime, memory, list(reversed(first)))
    reached = {block for blocks in second.values() for block in blocks}
    # A few blocks depend on the state of the heap, and the second pass may miss them.
    kept = second.keys() | {path for path, blocks in first.items() if not reached.issuperset(blocks)}
    return Minimized([path for path in plain if path not in kept], len(reached.union(*first.values())))


def _contributing(runtime: Runtime, memory: int, paths: list[Path]) -> dict[Path, list[int]]:
    """The cases to keep, in order, with the blocks that each added."""
    kept = {}
    symptoms: set[Symptom] = set()
    with Harness(runtime, memory=memory, coverage=True) as harness:
        waiting = iter(paths)
        while batch := list(islice(waiting, _BATCH)):
            trials = harness.trials([Encoded.of(read_case(path).case) for path in batch])
            if reason := harness.worker.checks_off.get("coverage"):
                raise OnnxfuzzError(f"Cannot minimize without coverage: {reason}.")
            for path, trial in zip(batch, trials):
                known = len(symptoms)
                if trial.judgement.is_finding:
                    symptoms.add(Symptom.of(trial))
                # A runtime that lacks a case's kernel cannot say what the case is worth.
                if trial.outcome.blocks or len(symptoms) > known or trial.verdict == Verdict.UNSUPPORTED:
                    kept[path] = memoryview(trial.outcome.blocks).cast("I").tolist()
    return kept
