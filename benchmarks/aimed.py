"""How soon `--source`, with the file that a published fix changed, finds the defect on a release before the fix.

python benchmarks/aimed.py [JOBS] [CASE...]

A finding counts if it has the defect id of the public case, or breaks the same rule of the same operator as gravely.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from running import ONNXFUZZ

from onnxfuzz.harness import Harness
from onnxfuzz.runtime.resolve import resolve_runtime
from onnxfuzz.store.casefile import read_case
from onnxfuzz.store.records import read_finding
from onnxfuzz.triage.comparison import gravity
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.identity import defect_id
from onnxfuzz.triage.shrink import CAMPAIGN_EFFORT

SECONDS = 30
FIXES = {
    "Attention-negative-mask": ("contrib_ops/cpu/bert/attention_helper.h", "1.24.4"),
    "ConvTranspose-short-bias": ("cpu/nn/conv_transpose_attributes.h", "1.24.4"),
    "Div-integer-zero": ("cpu/math/element_wise_ops.cc", "1.24.4"),
    "MatMulNBits-attrs-exceed-weight": ("contrib_ops/cpu/quantization/matmul_nbits.cc", "1.27.0"),
    "Normalizer-scalar": ("cpu/ml/normalizer.cc", "1.27.0"),
    "RoiAlign-batch-index": ("cpu/object_detection/roialign.cc", "1.22.1"),
    "SVMClassifier-vectors-per-class": ("cpu/ml/svmclassifier.cc", "1.24.4"),
    "Split-negative-size": ("cpu/tensor/split.h", "1.27.0"),
    "Tile-repeats-overflow": ("cpu/tensor/tile.cc", "1.24.4"),
    "averagepool-end-pad-divisor": ("cpu/nn/pool_functors.h", "1.24.4"),
    "clip-int64-low-word-sign": ("cpu/math/clip.cc", "1.27.0"),
    "matmul-empty-batch": ("cpu/math/matmul_helper.h", "1.27.0"),
    "maxpool-pad-fusion": ("core/optimizer/pad_fusion.cc", "1.27.0"),
    "pad-crop-whole-axis": ("cpu/tensor/pad.cc", "1.22.1"),
    "reshape-chain-allowzero": ("core/optimizer/reshape_fusion.cc", "1.24.4"),
    "resize-nearest-tie": ("cpu/tensor/upsamplebase.h", "1.24.4"),
}


def is_same(found, public):
    breaks_alike = public.rule and (found.ops, found.rule) == (public.ops, public.rule)
    return defect_id(found) == defect_id(public) or (breaks_alike and gravity(found.verdict) >= gravity(public.verdict))


def seconds_to_find(public, source, release, jobs):
    with tempfile.TemporaryDirectory() as out:
        options = ["--source", source, "--runtime", release, "--time", SECONDS, "--seed", 1, "--jobs", jobs]
        command, seen = [*ONNXFUZZ, "run", "--out", out, *map(str, options)], set()
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as campaign:
            while campaign.poll() is None:
                time.sleep(0.2)
                new = set(Path(out).glob("findings/*.json")) - seen
                seen |= new
                if any(is_same(read_finding(path), public) for path in new):
                    campaign.terminate()
                    return time.perf_counter() - began
    return None


if __name__ == "__main__":
    for name in sys.argv[2:] or FIXES:
        source, release = FIXES[name]
        runtime = resolve_runtime(release)
        runtime.points_file()  # mapping a build is done once, and is not timed
        with Harness(runtime) as harness:
            case = read_case(Path(__file__).parents[1] / "corpus" / "public" / f"{name}.json").case
            public = triage(harness, case, (), CAMPAIGN_EFFORT)
        seconds = seconds_to_find(public, source, release, sys.argv[1] if sys.argv[1:] else 2)
        print(f"{name}, {source} on {release}: {f'{seconds:.1f} s' if seconds else 'not found'}", flush=True)
