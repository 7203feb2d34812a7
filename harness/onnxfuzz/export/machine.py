"""The lines with which an exported script gives the runtime the processor that its case names."""

import textwrap
import zlib

from hypothesis_onnx.case import Case
from onnxfuzz.runtime.resolve import HIDING, Runtime
from onnxfuzz.targets.cpus import LEVELS, is_emulated

_MAIN = '\n\nif __name__ == "__main__":'
_ON_ARM = """
import platform

if platform.machine().lower() not in ('aarch64', 'arm64'):
    finish(2, 'this needs an Arm processor; it was found on an emulated {cpu}')
"""


def machine_lines(case: Case, runtime: Runtime) -> str:
    """They come before the import of onnxruntime, and are empty for a case that runs anywhere."""
    cpu = runtime.cpu_for(case.settings.cpu)
    if is_emulated(cpu):
        return _ON_ARM.format(cpu=cpu)
    if cpu not in LEVELS:
        return ""
    features, _, sites = runtime.on(cpu).worker_config["hiding"]
    offsets = textwrap.fill(" ".join(f"{site:#x}," for site in sites), 110, subsequent_indent=" " * 9)
    source = HIDING.read_text().split('"""', 2)[2].partition(_MAIN)[0].replace("import json\n", "")
    assert runtime.library
    return f"""
# The defect needs an {cpu} processor. On a better one, what follows hides the other features from onnxruntime.
if sys.platform != 'linux' or os.uname().machine != 'x86_64':
    finish(2, 'this needs Linux on x86-64; on an {cpu} processor, delete the lines that hide features')
{source}

FEATURES = {features!a}
CPUID = [{offsets}]  # in the library of {runtime.title}
if not set(FEATURES) <= set(host_features()):
    finish(2, 'this processor lacks features of {cpu}')
if set(FEATURES) != set(host_features()):
    import glob
    import importlib.util
    import zlib

    package = os.path.dirname(importlib.util.find_spec('onnxruntime').origin)
    library = glob.glob(glob.escape(package) + '/capi/onnxruntime_pybind11_state*')[0]
    with open(library, 'rb') as file:
        if zlib.crc32(file.read()) != {zlib.crc32(runtime.library.read_bytes())}:
            finish(2, 'this is another build: run it on an {cpu} processor, or export again with --runtime')
    load_with_only(FEATURES, library, CPUID)
"""
