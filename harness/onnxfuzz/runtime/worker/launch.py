"""Start a worker, or a standalone script, in any interpreter: `python launch.py SITE [SCRIPT | --identify CONFIG]`.

SITE is a folder that holds the runtime, or is empty for the interpreter's own.
`--identify` prints what an adapter runs.
"""

import importlib
import os
import runpy
import sys
import types

if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    folder = os.path.dirname(os.path.abspath(__file__))
    site = sys.argv[1]
    sys.path[:] = [entry for entry in (site, *sys.path) if entry and entry != folder]
    # The folder becomes a package of its own, because this interpreter may not have onnxfuzz.
    package = sys.modules["onnxfuzz_worker"] = types.ModuleType("onnxfuzz_worker")
    package.__path__ = [folder]
    if not sys.argv[2:]:
        importlib.import_module("onnxfuzz_worker.supervisor").main()
    elif sys.argv[2] == "--identify":
        importlib.import_module("onnxfuzz_worker.adapter_backend").identify(sys.argv[3])
    else:
        runpy.run_path(sys.argv[2], run_name="__main__")
