"""Find stored cases and models, and judge them again."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from hypothesis_onnx.case import Case
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.harness import Harness
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.runtime.resolve import LackingCpuError
from onnxfuzz.runtime.workers import on_each
from onnxfuzz.store.casefile import read_case
from onnxfuzz.store.forms import DATA_FILE, Form, archive_name, form_of, is_data_set, is_model
from onnxfuzz.store.model_files import ModelReader, ways_to_run
from onnxfuzz.triage.spelling import MisspeltError
from onnxfuzz.triage.worst import worst_trial

_OF_ENGINES = ("hypothesis", "libfuzzer")
_MOST_NAMED = 20


class Replayed(NamedTuple):
    path: Path
    trial: Trial | None  # for a model, the one with the worst verdict
    error: str = ""  # why the file could not be read
    before: Trial | None = None  # on the other runtime, if there is one


class Listing(NamedTuple):
    files: list[Path]
    skipped: list[Path]  # in the folders, and neither a case, a model nor a model's inputs

    @property
    def note(self) -> str:
        more = f" and {len(self.skipped) - _MOST_NAMED:,} more" if len(self.skipped) > _MOST_NAMED else ""
        return f"Not run, as neither a case nor a model: {', '.join(map(str, self.skipped[:_MOST_NAMED]))}{more}."


def listing(paths: Iterable[Path]) -> Listing:
    """The files themselves, and the cases and models anywhere under the folders, linked folders included."""
    found = Listing([], [])
    seen: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise OnnxfuzzError(f"{path} does not exist.")
        if path.is_dir():
            _add_folder(path, found, seen)
        else:
            found.files.append(path)
    files = dict.fromkeys(found.files)
    return Listing(list(files), [path for path in found.skipped if path not in files])


def _add_folder(folder: Path, found: Listing, seen: set[Path], *, beside_model: bool = False) -> None:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    try:
        entries = sorted(each for each in folder.iterdir() if each.name != ".git" and not each.name.startswith("._"))
    except OSError as error:
        raise OnnxfuzzError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    # Opening a pipe would wait for ever. A broken link is listed, so that reading it says what is wrong.
    forms = {each: form_of(each) for each in entries if each.is_file() or not each.exists()}
    models = [each for each, form in forms.items() if form not in (Form.CASE, Form.OTHER)]
    expected = {"report.html", *(archive_name(model).lower() for model in models)}
    expected |= {"data.json"} if models else set()
    holds_data = beside_model and is_data_set(folder)
    is_campaign = (folder / "findings").is_dir()
    for entry in entries:
        if is_campaign and entry.name in _OF_ENGINES:
            continue
        if entry.is_dir():
            _add_folder(entry, found, seen, beside_model=bool(models))
        elif (holds_data and DATA_FILE.fullmatch(entry.name)) or entry.name == "campaign.json":
            continue
        elif forms.get(entry, Form.OTHER) != Form.OTHER:
            found.files.append(entry)
        elif not entry.name.startswith(".") and entry.name.lower() not in expected:
            found.skipped.append(entry)


def case_paths(paths: Iterable[Path], notify: Callable[[str], object] | None = None) -> list[Path]:
    """The files of `listing`. `notify` is told of those that were skipped."""
    found = listing(paths)
    if notify and found.skipped:
        notify(found.note)
    return found.files


def cases_in(path: Path, models: ModelReader) -> list[Case]:
    """A case file's one case, or the ways in which a model is tried."""
    return ways_to_run(models.read_any(path)) if is_model(path) else [read_case(path, models).case]


def recorded_finding(path: Path) -> dict[str, Any]:
    """What a case file says of its finding. A model says nothing."""
    return {} if is_model(path) else read_case(path).finding


def replay(
    harness: Harness, paths: Iterable[Path], other: Harness | None = None, cpu: str | None = None
) -> Iterator[Replayed]:
    """A file that cannot be read does not stop the rest. `cpu` takes the place of each case's own."""
    with closing(ModelReader()) as models:
        for path in paths:
            try:
                cases = on_each(cases_in(path, models), [cpu] if cpu else [])
            except OnnxfuzzError as error:
                yield Replayed(path, None, str(error))
                continue
            try:
                trial = worst_trial(harness, cases)
            except (MisspeltError, LackingCpuError) as error:
                yield Replayed(path, None, f"Cannot run {path}: {error}")
            else:
                # An operator that the first runtime has is no misspelling, even if the other lacks it.
                yield Replayed(path, trial, "", worst_trial(other, cases, check_names=False) if other else None)
