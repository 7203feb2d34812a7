"""Whether 30 seconds on 1.24.4 find each founding defect from nothing, and how far each is shrunk.

python benchmarks/founding.py [ENGINE...]
"""

import sys
import tempfile
from pathlib import Path

from running import FOUNDING, campaign

from onnxfuzz.engines.choice import EngineName
from onnxfuzz.store.casefile import read_case

MASK = "com.microsoft::MaxpoolWithMask"
DEFECTS = {
    "mask over-read": f"{MASK}: out-of-bounds: mask-",
    "mask crash": f"{MASK}: crash: ",
    "wrong channel": f"{MASK}: wrong-result: values",
    "negative pads": "accepted-invalid: pads-non-negative",
    "division by zero": "OneHot: crash: valid",
    "scalar indices": "OneHot: accepted-invalid: indices-rank",
    "overflow": "OneHot: wrong-error: size-overflow",
}

if __name__ == "__main__":
    for engine in sys.argv[1:] or EngineName:
        for seed in (1, 2, 3):
            with tempfile.TemporaryDirectory() as out:
                options = ("--time", 30, "--runtime", "1.24.4", "--engine", engine, "--seed", seed)
                summary = campaign("--ops", FOUNDING, *options, out=out)
                sizes = [
                    (each["signature"], read_case(Path(each["path"])).case.elements) for each in summary["findings"]
                ]
            smallest = {
                name: min((size for signature, size in sizes if part in signature), default="missed")
                for name, part in DEFECTS.items()
            }
            print(f"{engine} seed {seed}, {summary['cpu_seconds']:.0f} CPU seconds, elements: {smallest}", flush=True)
