"""A standalone script that shows a finding: the simplest one that does so when it is run."""

import subprocess
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from hypothesis_onnx.case import Case, arrays_in
from hypothesis_onnx.dtypes import element_dtype
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.model_file import file_of
from hypothesis_onnx.program import may_race
from hypothesis_onnx.schemas.catalogue import CPU
from hypothesis_onnx.written import written_file
from onnxfuzz.export.checks import wrong_result_checks
from onnxfuzz.export.expected import telling_fragment
from onnxfuzz.export.machine import machine_lines
from onnxfuzz.export.malformed import own_script
from onnxfuzz.export.program_source import class_source, step_lines
from onnxfuzz.export.python_source import enclosed, feeds_source, file_source, model_source, numpy_lacks
from onnxfuzz.export.subject import NotExportableError, Subject
from onnxfuzz.harness import PATIENT
from onnxfuzz.oracle.trial import Trial
from onnxfuzz.oracle.verdict import FATAL, Verdict
from onnxfuzz.report.terminal import SECURITY_NOTE
from onnxfuzz.runtime.in_place import in_place_feeds
from onnxfuzz.runtime.resolve import Runtime, worker_environment
from onnxfuzz.runtime.worker.backend import OPTIMIZATION_LEVELS
from onnxfuzz.runtime.worker.guarded import POISONS
from onnxfuzz.targets.cpus import is_emulated

# What a script needs to show its defect, the simplest first.
PLAIN, CHILD, CHECKED_MALLOC = "plain", "child process", "checked malloc"
INPUT_GUARDS, HEAP_GUARDS = "guarded inputs", "guarded heap"
SHOWN = "DEFECT: "
_MODEST_MEMORY = 16 << 20
_THREAD_STACK = 9 << 20
_LONGEST_RUN = 300
# Times the case's own number, since a race may be rarer on the reader's machine.
_RUNS_OF_A_RACE = 20
_LACKING = ("NOT_IMPLEMENTED", "not a registered function", "No Op registered", "under development")


class Script(NamedTuple):
    text: str
    aid: str
    shows: bool
    said: str  # its last line, when it was run


def standalone_script(subject: Subject) -> Script:
    if not subject.trial.judgement.is_finding:
        title = subject.harness.runtime.title
        raise NotExportableError(f"the case is {subject.trial.verdict} on {title}")
    runtime = subject.harness.runtime
    if is_emulated(cpu := runtime.cpu_for(subject.trial.case.settings.cpu)):
        runtime = runtime.on(cpu)
    if own := own_script(subject):
        return Script(own, CHILD, *_run(own, runtime))
    # Without guards, what a stray access meets is a matter of luck, so one success proves little.
    runs = 2 if subject.trial.verdict in (*FATAL, Verdict.UNSTABLE) else 1
    for case, aid in _attempts(subject):
        text = _render(subject, case, aid)
        for _ in range(1 if aid == HEAP_GUARDS else runs):
            script = Script(text, aid, *_run(text, runtime))
            if not script.shows:
                break
        else:
            break
    return script


def _attempts(subject: Subject) -> Iterator[tuple[Case, str]]:
    trial = subject.trial
    case, outcome = trial.case, trial.outcome
    contained = trial.verdict in (*FATAL, Verdict.HANG, Verdict.MEMORY) or trial.expectation.kind == "oversized"
    if not (contained or outcome.denied_memory):
        yield case, PLAIN
    if trial.verdict != Verdict.OUT_OF_BOUNDS:
        yield case, CHILD
    if trial.verdict == Verdict.CRASH:
        yield case, CHECKED_MALLOC
    if case.feeds:
        yield case, INPUT_GUARDS
    if trial.verdict == Verdict.OUT_OF_BOUNDS and len(case.feeds) < len(case.values) and not file_of(case):
        # The runtime copies constants into its own heap, but reads inputs in place.
        fed = replace(
            case, delivery={name: how if name in case.feeds else "declared" for name, how in case.delivery.items()}
        )
        if subject.harness.examine(fed).signature == trial.signature:
            yield fed, INPUT_GUARDS
    # The hooks need the GIL, which a thread pool can deadlock on, and an arena would hide their guards.
    hookable = all(not may_race(each) and not each.settings.arena for each in (*case.earlier, case))
    if hookable and subject.harness.runtime.profile.guarded_heap:
        yield case, HEAP_GUARDS
    elif trial.verdict == Verdict.OUT_OF_BOUNDS:
        yield case, CHILD


def _run(text: str, runtime: Runtime) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "repro.py")
        path.write_text(text, "utf-8")
        try:
            result = subprocess.run(
                [*runtime.command, path],
                capture_output=True,
                text=True,
                errors="replace",
                env=worker_environment(),
                timeout=_LONGEST_RUN,
            )
        except subprocess.TimeoutExpired:
            return False, "it did not end"
    said = (result.stdout.strip() or result.stderr.strip()).rpartition("\n")[2]
    return result.returncode == 1 and said.startswith(SHOWN), said


def _render(subject: Subject, case: Case, aid: str) -> str:
    trial, runtime = subject.trial, subject.harness.runtime
    guarded = aid in (INPUT_GUARDS, HEAP_GUARDS)
    earlier = [replace(each, program=()) for each in case.earlier]
    steps = [_step(*pair, runtime, guarded) for pair in zip((None, *earlier), (*earlier, case))]
    loading = [step for step in steps if not step["same_session"]]
    for number, step in enumerate(loading, start=1):
        step["loader"] = "load" if step is loading[-1] else f"load_earlier_{number}"
    checks = wrong_result_checks(subject) if trial.verdict == Verdict.WRONG_RESULT else []
    program = step_lines(case) if case.program else []
    code = "\n".join([*checks, *program, *(step["model"] + step["feeds"] for step in steps)])
    notes = [*subject.evidence, *([SECURITY_NOTE] if subject.is_private else [])]
    # An optimiser's defect may be a node that the runtime lacks, so the finding's own words excuse nothing.
    refusal = trial.outcome.refusal if trial.verdict == Verdict.REFUSED_VALID else None
    refused = f"{refusal.status} {refusal.message}" if refusal else ""
    return _template().render(
        notes=[
            line
            for note in notes
            for line in textwrap.wrap(note, 110, subsequent_indent="    ", break_on_hyphens=False)
        ],
        verdict=trial.verdict,
        must_refuse=trial.expectation.kind == "invalid",
        must_run=trial.verdict == Verdict.REFUSED_VALID
        or (trial.verdict == Verdict.WRONG_RESULT and trial.expectation.kind == "valid"),
        lacking="|".join(words for words in _LACKING if words not in refused),
        fragment=ascii(telling_fragment(trial.outcome.refusal) if trial.outcome.refusal else ""),
        machine=machine_lines(case, runtime),
        steps=steps,
        program=program,
        program_class=class_source(case) if program else "",
        runs=_runs(trial, case),
        plugin=_plugin_lines(runtime),
        checks=checks,
        uses=lambda helper: f"{helper}(" in code,
        raw_outputs=_has_raw_outputs(trial),
        child=aid != PLAIN,
        checked_malloc=aid == CHECKED_MALLOC,
        guarded=guarded,
        heap=aid == HEAP_GUARDS,
        guard=case.settings.guard,
        poisons=", ".join(f"0x{poison:X}" for poison in POISONS),
        seconds=round(PATIENT.seconds + runtime.profile.load_seconds) * (1 if trial.verdict == Verdict.HANG else 15),
        wall_seconds=10 if trial.deadlocked else 120,
        megabytes=_memory_limit(subject) >> 20,
    )


def _runs(trial: Trial, case: Case) -> int:
    """With the arena, the runtime plans its memory in the first run, and follows that plan in the next."""
    if may_race(case) and (case.settings.runs > 1 or 0 < trial.outcome.times < trial.outcome.runs):
        return _RUNS_OF_A_RACE * case.settings.runs
    is_later = trial.outcome.from_later_run or (file_of(case) and case.settings.arena and not case.program)
    return max(case.settings.runs, 3 if is_later else 1)


def _step(before: Case | None, case: Case, runtime: Runtime, guarded: bool) -> dict[str, Any]:
    settings = case.settings
    level = OPTIMIZATION_LEVELS[settings.optimization]
    options = [
        f"options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{level}",
        f"options.intra_op_num_threads = {settings.threads}",
    ]
    if not settings.arena:
        options.append("options.enable_cpu_mem_arena = options.enable_mem_pattern = False")
    if settings.parallel:
        options.append("options.execution_mode = ort.ExecutionMode.ORT_PARALLEL")
        options.append(f"options.inter_op_num_threads = {settings.threads}")
    options += [f"options.add_session_config_entry({key!a}, {value!a})" for key, value in settings.config]
    if not settings.prepack:
        options.append("options.add_session_config_entry('session.disable_prepacking', '1')")
    if runtime.provider != CPU:
        options.append("options.add_session_config_entry('session.disable_cpu_ep_fallback', '1')")
    options += [f"options.register_custom_ops_library({str(library)!a})" for library in runtime.custom_libraries]
    file = written_file(case) if case.packaging.needs_its_bytes else file_of(case)
    source = f"os.path.join(model.name, {file.name!a})" if file else "model.SerializeToString()"
    arguments = ["source" if case.program else source, "options"]
    config = runtime.worker_config
    if config["plugin"]:
        options.append(f"options.add_provider_for_devices([DEVICE], {config['provider_options']!a})")
    else:
        arguments.append(f"providers={[runtime.provider]!a}")
        arguments += [f"provider_options={[config['provider_options']]!a}"] if config["provider_options"] else []
    # The CPU's kernels fold constants, and would answer for another provider.
    if disabled := [*settings.disabled_passes, *["ConstantFolding"] * (runtime.provider != CPU)]:
        arguments.append(f"disabled_optimizers={disabled!a}")
    return {
        # The worker keeps a session for as long as the model stays the same.
        "same_session": before
        and not case.program
        and (model_bytes(before), before.settings) == (model_bytes(case), settings),
        "model": file_source(file) if file else model_source(case),
        "source": f"open({source}, 'rb').read()" if file and not file.beside else source,
        "options": options,
        "session": enclosed("ort.InferenceSession(", arguments, ")"),
        "feeds": feeds_source(case, guarded=guarded),
        "shared": ascii(shared) if (shared := {output: feed[1] for output, feed in in_place_feeds(case)}) else "",
    }


def _plugin_lines(runtime: Runtime) -> list[str]:
    if not runtime.worker_config["plugin"]:
        return []
    plugin, index = runtime.worker_config["plugin"]
    path = ascii(plugin) if Path(plugin).is_absolute() else f"importlib.import_module({plugin!a}).get_library_path()"
    devices = f"[each for each in ort.get_ep_devices() if each.ep_name.lower() == {runtime.provider.lower()!a}]"
    return [f"ort.register_execution_provider_library({runtime.provider!a}, {path})", f"DEVICE = {devices}[{index}]"]


def _has_raw_outputs(trial: Trial) -> bool:
    """Whether an output has a type that NumPy lacks, which `session.run` cannot return."""
    types = [element_dtype(port.type) for port in trial.case.outputs if port.type]
    for value in (*(trial.outcome.outputs or ()), *(trial.expectation.outputs or ())):
        types += [value.dtype] if hasattr(value, "dtype") else []
    if trial.outcome.outputs is None and trial.expectation.outputs is None:
        types += [array.dtype for value in trial.case.values.values() for array in arrays_in(value)]
    return any(numpy_lacks(np.dtype(dtype)) for dtype in types)


def _memory_limit(subject: Subject) -> int:
    trial, spare = subject.trial, subject.harness.runtime.profile.spare_memory
    stacks = _THREAD_STACK * (trial.case.settings.threads - 1)
    if trial.verdict != Verdict.MEMORY:
        # The worker grants an allocation of up to this size in appearance, to see what the kernel does next.
        granted = 1 << 30 if trial.outcome.death else 0
        return subject.harness.memory + 16 * trial.case.elements + granted + 4 * stacks + spare
    return max(_MODEST_MEMORY, trial.outcome.peak_memory // 2) + stacks + spare


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("onnxfuzz.export")
    options: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}
    return jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, **options).get_template(
        "script.py.jinja"
    )
