"""A runtime under test: where it is, and what is known about it before any case runs."""

import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hypothesis_onnx import custom
from hypothesis_onnx.case import Case
from hypothesis_onnx.schemas import introspect
from hypothesis_onnx.schemas.catalogue import CPU, Catalogue, with_defaults
from onnxfuzz.errors import OnnxfuzzError
from onnxfuzz.native.frame import Frame
from onnxfuzz.runtime.build import CAN_COVER, Build, build_of
from onnxfuzz.runtime.cache import cached
from onnxfuzz.runtime.emulation import Emulation, emulation_of, why_no_emulation
from onnxfuzz.runtime.installed import came_from_an_index, find_library
from onnxfuzz.runtime.releases import OLDEST_RELEASE, RELEASE, full_release, installed_release, release_key
from onnxfuzz.runtime.web_package import NAME as WEB_PACKAGE
from onnxfuzz.runtime.web_package import WebPackage, web_package
from onnxfuzz.runtime.worker.protocol import REDIRECTED
from onnxfuzz.targets import other_messages, providers
from onnxfuzz.targets.cpus import ARM_CORES, CPUS, LEVELS, LOWEST_LEVEL, NATIVE, is_emulated, levels_below, parse_cpus
from onnxfuzz.targets.providers import ADAPTERS, PLUGIN, PLUGIN_DEVICE, Options, Precision, Profile
from onnxfuzz.targets.web import WASM

LAUNCHER = Path(__file__).with_name("worker") / "launch.py"
HIDING = LAUNCHER.with_name("hidden_features.py")

Notify = Callable[[str], None]

# By cache file, which runtimes that differ only in their provider share.
_descriptions: dict[Path, dict[str, Any]] = {}


def _silent(message: str) -> None:
    """The default for callers that show no progress."""


class LackingCpuError(OnnxfuzzError):
    """This machine cannot run a case on the processor that it names."""


class Adapter(NamedTuple):
    """A runtime other than ONNX Runtime."""

    file: str
    name: str
    version: str


@dataclass(frozen=True)
class Runtime:
    spec: str | None  # as the user gave it, with all three numbers of a release
    python: str
    site: str  # the folder of a cached release, or empty for the interpreter's own
    library: Path | None  # None for an adapter: breakpoints would damage code that has data inside it, as tract does
    provider: str = CPU  # or a ready adapter's name, or an adapter's file
    provider_options: Options = ()
    custom_libraries: tuple[str, ...] = ()  # absolute paths of custom-operator libraries, for every session
    declared: tuple[str, ...] = ()  # the files and modules that declare the user's own operators
    adapter: Adapter | None = None
    cpu: str | None = None  # the processor of every case, whatever the case itself names
    emulation: Emulation | None = None  # what a worker runs in the place of `python` and `library`
    web: WebPackage | None = None
    memory: int | None = None  # the cap of an emulated worker

    def on(self, cpu: str, notify: Notify = _silent) -> "Runtime":
        """This runtime as it is on one processor."""
        if reason := self.why_not_on(cpu):
            raise LackingCpuError(f"Cannot run on {cpu}: {reason}.")
        return replace(self, cpu=cpu, emulation=emulation_of(cpu, self.version, notify) if is_emulated(cpu) else None)

    def cpu_for(self, named: str) -> str:
        """Where a case runs that names this processor. Only the CPU provider is chosen by it."""
        return self.cpu or (named if self.provider == CPU else NATIVE)

    def why_not_on(self, cpu: str) -> str:
        """Empty for a processor that this machine can run."""
        if cpu not in CPUS:
            return f"onnxfuzz knows only {', '.join(CPUS)}"
        if cpu == NATIVE:
            return ""
        if self.provider != CPU:
            return f"{self.title} does not use the CPU provider's kernels"
        if is_emulated(cpu):
            return (
                why_no_emulation() if self.is_release else "it takes a release's aarch64 wheel, and this is no release"
            )
        if (features := _host_features(self.python)) is None:
            return "hiding features needs Linux with glibc on x86-64"
        if lacking := LEVELS[cpu].features - features:
            return f"this machine lacks {' and '.join(sorted(lacking))}, and features can only be hidden"
        return "" if self.build.cpuid_offsets else f"{self.library} does not itself ask what the processor can do"

    def checked_cpus(self, given: Iterable[str] | None, notify: Notify = _silent) -> tuple[str, ...]:
        """The processors that `--cpu` names. One that this machine cannot run is refused before any work."""
        cpus = parse_cpus(given or ())
        for cpu in cpus:
            self.on(cpu, notify)
        return cpus

    def why_not_for(self, case: Case) -> str:
        return self.why_not_on(self.cpu_for(case.settings.cpu))

    def peers_of(self, cpu: str) -> list[str]:
        """The named processors of the same architecture that this machine can run."""
        return [peer for peer in (ARM_CORES if is_emulated(cpu) else LEVELS) if not self.why_not_on(peer)]

    def lower_cpus(self, *, widespread: bool = False) -> tuple[str, ...]:
        """The levels that a campaign covers unasked, each as often as its weight."""
        return () if self.why_not_on(LOWEST_LEVEL) else levels_below(self.features_on(NATIVE), widespread=widespread)

    def is_same_build(self, other: "Runtime") -> bool:
        return self.library == other.library or (self.is_release and other.is_release and self.version == other.version)

    def features_on(self, cpu: str) -> frozenset[str]:
        """The x86 features that the runtime sees there."""
        if cpu == NATIVE:
            return _host_features(self.python) or frozenset()
        return LEVELS[cpu].features if cpu in LEVELS else frozenset()

    @property
    def command(self) -> list[str]:
        if self.emulation:
            return [*self.emulation.command(self.memory), str(LAUNCHER), self.emulation.site]
        return [self.python, str(LAUNCHER), self.site]

    @property
    def profile(self) -> Profile:
        if self.web:
            return providers.WEB_PROFILE
        return providers.ADAPTER_PROFILE if self.adapter else providers.profile_of(self.provider)

    @property
    def precision(self) -> Precision | None:
        return providers.precision_of(self.provider, dict(self.provider_options))

    @property
    def worker_config(self) -> dict[str, Any]:
        """What a worker must know to load this runtime."""
        options, profile, level = dict(self.provider_options), self.profile, LEVELS.get(self.cpu or NATIVE)
        return {
            "adapter": self.adapter and self.adapter.file,
            "provider": self.provider,
            "provider_options": providers.passed_on(self.provider_options),
            "plugin": PLUGIN in options and (options[PLUGIN], int(options.get(PLUGIN_DEVICE, 0))),
            "device_fault": self.provider != CPU and other_messages.DEVICE_FAULT,
            "passes_left_out": providers.passes_left_out(self.provider),
            "warm_up_model": providers.WARM_UP_MODEL,
            "spare_memory": profile.spare_memory,
            "custom_libraries": list(self.custom_libraries),
            "hiding": level and (sorted(level.features), str(self.library), self.build.cpuid_offsets),
            "guarded_heap": profile.guarded_heap,
            "imports": self._imports,
        }

    @property
    def _imports(self) -> dict[str, list[int]]:
        if self.emulation:
            return _imports_of(self.emulation.library)
        return {} if self.adapter else self.description["imports"]

    @property
    def description(self) -> dict[str, Any]:
        """The schemas and kernels from which cases are drawn."""
        if self.web:
            return _web_description(self.web.version)
        return _standard_description() if self.adapter else _description(self)

    @property
    def version(self) -> str:
        return self.adapter.version if self.adapter else str(self.description["version"])

    @property
    def title(self) -> str:
        """Such as `onnxruntime 1.24.4`, `onnxruntime 1.24.1 with OpenVINO` or `tract 0.23.9`."""
        if self.adapter:
            return f"{self.adapter.name} {self.version}"
        if self.provider != CPU:
            return f"onnxruntime {self.version} with {self.provider.removesuffix(providers.SUFFIX)}"
        return f"onnxruntime {self.version}" + f" on {self.cpu}" * bool(self.cpu)

    @property
    def is_release(self) -> bool:
        """Whether `resolve_runtime(self.version)` runs the same code: a published wheel's CPU kernels, alone."""
        plain = self.provider_spec == CPU and not self.custom_libraries
        return bool(plain and self.library and (self.site or came_from_an_index(self.library.parents[2])))

    @property
    def catalogue(self) -> Catalogue:
        return _catalogue(self)

    @property
    def provider_spec(self) -> str:
        """The value of `--provider` that selects this provider and its options again."""
        return providers.provider_text(self.provider, self.provider_options)

    @property
    def arguments(self) -> list[str]:
        """The options that select this runtime again."""
        chosen = ["--runtime", self.spec] if self.spec else []
        chosen += ["--provider", self.provider_spec] if self.provider_spec != CPU else []
        return chosen + [word for source in self.declared for word in ("--declare", source)]

    @property
    def build(self) -> Build:
        assert self.library
        return build_of(self.library)

    @property
    def has_coverage(self) -> bool:
        return bool(CAN_COVER and self.library and not self.emulation)

    def points_file(self, notify: Notify = _silent) -> Path | None:
        """Where breakpoints go, or None where there is no native coverage."""
        if not self.has_coverage:
            return None
        return self.build.points_file(lambda: notify(f"Mapping the native code of {self.title}, once"))

    def frames(self, stack: Iterable[int]) -> list[Frame]:
        """Name offsets in the library, such as a death's stack."""
        stack = list(stack)
        if not stack or not self.library or sys.platform != "linux":
            return []
        return list(map(self.build.names.frame, stack))


def resolve_runtime(
    spec: str | None = None, provider: str = CPU, notify: Notify = _silent, declared: Iterable[str] = ()
) -> Runtime:
    """`spec` is a release, an interpreter, or None for this interpreter. `provider` is as `--provider` takes it."""
    name, options = providers.parse_provider(provider)
    python, site = sys.executable, ""
    if name.lower() == WASM:
        return _on_the_web(spec, options, notify, tuple(declared))
    if spec is not None and RELEASE.fullmatch(spec):
        if release_key(spec) < OLDEST_RELEASE:
            raise OnnxfuzzError(f"onnxfuzz needs onnxruntime {'.'.join(map(str, OLDEST_RELEASE))} or later.")
        spec = full_release(spec, notify)
        site = str(installed_release(spec, notify))
    elif spec is not None:
        python = shutil.which(os.path.expanduser(spec)) or ""
        if not python:
            raise OnnxfuzzError(f"{spec!r} is neither a release such as 1.24.4 nor a Python interpreter.")
        python = os.path.abspath(python)
    sources = tuple(declared)
    for source in sources:
        from onnxfuzz.runtime.declared_operators import load_declarations

        load_declarations(source)
    runtime = Runtime(spec, python, site, None, name, options, tuple(custom.supplied_libraries), sources)
    if name in ADAPTERS or name.endswith(".py"):
        return _with_adapter(runtime)
    return _with_provider(replace(runtime, library=find_library(python, site, is_own=spec is None)))


@cache
def _host_features(python: str) -> frozenset[str] | None:
    """None where no feature can be hidden."""
    if (sys.platform, platform.machine(), platform.libc_ver()[0]) != ("linux", "x86_64", "glibc"):
        return None
    try:
        return frozenset(_ask(Runtime(None, python, "", None), "the processor's features", str(HIDING)))
    except OnnxfuzzError:  # a system that forbids new code in memory
        return None


def _with_provider(runtime: Runtime) -> Runtime:
    name, options = runtime.provider, dict(runtime.provider_options)
    available = runtime.description["providers"]
    provider = providers.full_name(name, available)
    if PLUGIN in options:
        provider = providers.plugin_name(name)
        library = Path(options[PLUGIN]).expanduser()
        if library.is_file():
            options[PLUGIN] = str(library.absolute())
    if provider is None:
        raise OnnxfuzzError(
            f"onnxruntime {runtime.version} has no provider {name!r}, only {', '.join(available)}."
            f" A plugin takes NAME:{PLUGIN}=MODULE, and other runtimes are {WASM}, {', '.join(ADAPTERS)} or FILE.py."
        )
    options = dict(providers.profile_of(provider).defaults) | options
    return replace(runtime, provider=provider, provider_options=tuple(options.items()))


def _with_adapter(runtime: Runtime) -> Runtime:
    name = runtime.provider
    if name in ADAPTERS:
        file = str(ADAPTERS[name])
    else:
        name = file = os.path.abspath(os.path.expanduser(name))
    config = json.dumps({"adapter": file, "provider_options": providers.passed_on(runtime.provider_options)})
    product, version = _ask(runtime, f"{name} in {runtime.python}", "--identify", config)
    return replace(runtime, provider=name, adapter=Adapter(file, product, version))


def _on_the_web(spec: str | None, options: Options, notify: Notify, declared: tuple[str, ...]) -> Runtime:
    if options or declared:
        raise OnnxfuzzError(f"--provider {WASM} takes no options, and no operators of your own.")
    release = spec if spec and RELEASE.fullmatch(spec) else resolve_runtime(spec, CPU, notify).version
    package = web_package(release, notify)
    _describing(package.version, notify)
    adapter = Adapter(package.folder, WEB_PACKAGE, package.version)
    return Runtime(spec, sys.executable, "", None, WASM, adapter=adapter, web=package)


def _describing(version: str, notify: Notify = _silent) -> Runtime:
    """The wheel that has the same operators as a version of onnxruntime-web, which cannot list its own."""
    return resolve_runtime(version.rpartition(".")[0], CPU, notify)


@cache
def _web_description(version: str) -> dict[str, Any]:
    return _describing(version).description


def worker_environment() -> dict[str, str]:
    # NumPy's thread pool would not survive a fork, and nothing in a worker needs it.
    return {**os.environ, **providers.ENVIRONMENT, "OPENBLAS_NUM_THREADS": "1"}


def _ask(runtime: Runtime, subject: str, *arguments: str) -> Any:
    """The JSON that a script prints last in the runtime's interpreter."""
    command = [*runtime.command, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=worker_environment())
    if result.returncode or not result.stdout.strip():
        reason = result.stderr.strip().rpartition("\n")[2] or f"it ended with status {result.returncode}"
        raise OnnxfuzzError(f"Cannot load {subject}: {reason}")
    return json.loads(result.stdout.splitlines()[-1])


@cache
def _description(runtime: Runtime) -> dict[str, Any]:
    path = runtime.build.cache_path("json")
    if path not in _descriptions:
        _descriptions[path] = json.loads(cached(path, lambda: json.dumps(_describe(runtime)).encode()))
    return _descriptions[path]


def _describe(runtime: Runtime) -> dict[str, Any]:
    assert runtime.library
    subject = f"the onnxruntime at {runtime.library.parents[1]}"
    try:
        description = _ask(runtime, subject, introspect.__file__)
    except OnnxfuzzError:
        description = _ask(runtime, subject, introspect.__file__, introspect.WITHOUT_KERNELS)
        description["kernels"] = _borrowed_kernels(runtime, description["version"])
    return {**with_defaults(description), "imports": _imports_of(runtime.library) if sys.platform == "linux" else {}}


@cache
def _imports_of(library: Path) -> dict[str, list[int]]:
    from onnxfuzz.native.binary import import_entries

    return import_entries(library, REDIRECTED)


def _borrowed_kernels(runtime: Runtime, version: str) -> Any:
    """For a build that dies listing its kernels, as onnxruntime-openvino does: those of a plain build."""
    lender = resolve_runtime(version if find_library(sys.executable, "", is_own=True) == runtime.library else None)
    return lender.description["kernels"]


@cache
def _standard_description() -> dict[str, Any]:
    """What other runtimes must run: the standard operators, in the types that the installed CPU kernels take."""
    import onnx.defs

    # ONNX Runtime keeps some operators of its own in the default domain.
    standard = {(each.domain, each.name, each.since_version) for each in onnx.defs.get_all_schemas_with_history()}
    description = resolve_runtime().description
    schemas = [
        each for each in description["schemas"] if (each["domain"], each["op_type"], each["version"]) in standard
    ]
    operators = {(each["domain"], each["op_type"]) for each in schemas}
    kernels = [each for each in description["kernels"] if (each[0], each[1]) in operators]
    return {**description, "schemas": schemas, "kernels": kernels}


@cache
def _catalogue(runtime: Runtime) -> Catalogue:
    """A provider with no kernels of its own is given the CPU's operators."""
    description = runtime.description
    has_kernels = any(
        each[2] == runtime.provider and not providers.only_copies(each[1]) for each in description["kernels"]
    )
    return Catalogue(description, runtime.provider if has_kernels else CPU)
