"""Arm under qemu, and onnxruntime-web under Node."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest
from building import floats, graph_case, one_node
from conftest import OLD_RELEASE

from hypothesis_onnx.case import Settings
from hypothesis_onnx.dtypes import BFLOAT16
from onnxfuzz.harness import QUICK, Harness
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.runtime import emulation
from onnxfuzz.runtime.resolve import LackingCpuError, resolve_runtime
from onnxfuzz.runtime.web_package import why_no_web
from onnxfuzz.runtime.workers import on_cpu
from onnxfuzz.store.casefile import case_text, read_case
from onnxfuzz.triage.confirm import triage
from onnxfuzz.triage.titles import title_of

needs_arm = pytest.mark.skipif(bool(reason := emulation.why_no_emulation()), reason=f"no Arm: {reason}")
needs_web = pytest.mark.skipif(bool(reason := why_no_web()), reason=f"no WebAssembly: {reason}")

ENDLESS = graph_case(
    """g (int64 n) => (float y) {
        one = Constant <value_float = 1.0> ()
        y = Loop (n, "", one) <body = b (int64 i, bool go, float x) => (bool on, float z) {
            on = Identity (go)
            z = Neg (x)
        }>
    }""",
    n=np.array(2**62),
)
WARNED_OF = graph_case(
    """g (bool c, float[1] x) => (float[1] y) {
        y = If (c) <then_branch = a () => (float[1] t) { t = Affine <alpha = 2.0, beta = 1.0> (x) },
                    else_branch = b () => (float[1] e) { e = Neg (x) }>
    }""",
    opset=7,
    c=np.array(True),
    x=floats(1),
)


@needs_arm
def test_arm_has_its_own_kernels_and_guard_pages(corpus, monkeypatch):
    pooled = one_node("MaxPool", np.ones((1, 1, 4), np.float16), outputs=("y", "indices"), kernel_shape=[2])
    # Each further core would cost the start of another emulator.
    monkeypatch.setattr(type(resolve_runtime()), "peers_of", lambda self, cpu: [cpu])
    with Harness(resolve_runtime(OLD_RELEASE)) as harness:

        def on_arm(name):
            case = read_case(next(corpus.rglob(f"{name}.json"))).case
            trial = harness.examine(on_cpu(case, "neoverse-n1"))
            return trial.verdict, trial.outcome.access

        assert on_arm("ConvTranspose-short-bias") == (Verdict.OUT_OF_BOUNDS, "read")
        assert on_arm("Attention-negative-mask") == (Verdict.OUT_OF_BOUNDS, "write")
        huge = one_node("Expand", floats(1), np.array([2**40]))
        assert harness.examine(on_cpu(huge, "neoverse-n1")).outcome.denied_memory
        # Its Sigmoid gives 0 for 6e-6, which is subnormal. A normal result may not be flushed, nor any on x86.
        x, w = np.full((1, 1, 1), -3, np.float16), np.array([1, 4], np.float16).reshape(2, 1, 1)
        fused = one_node("FusedConv", x, w, domain="com.microsoft", opset=1, activation="Sigmoid")
        on_neoverse, on_x86 = harness.examine(on_cpu(fused, "neoverse-n1")), harness.examine(fused)
        flushed = replace(on_neoverse.outcome, outputs=[on_neoverse.outcome.outputs[0].copy()])
        flushed.outputs[0][:, 1] = 0
        assert harness.rejudged(on_neoverse, flushed).verdict == Verdict.MATCH
        assert harness.rejudged(on_x86, flushed).verdict == Verdict.WRONG_RESULT
        flushed.outputs[0][:] = 0
        assert harness.rejudged(on_neoverse, flushed).verdict == Verdict.WRONG_RESULT
        # Its softmax gives 0 for a subnormal weight, which times 8 is normal again.
        for score, verdict in ((-11, Verdict.MATCH), (-9, Verdict.WRONG_RESULT)):
            query, key, value = (np.float16(each).reshape(1, 1, -1, 1) for each in (1, [0, score], [0, 8]))
            attention = one_node("Attention", query, key, value, opset=23)
            on_x86 = harness.examine(attention)
            dropped = replace(on_x86.outcome, outputs=[np.zeros_like(query)])
            assert harness.rejudged(replace(on_x86, case=on_cpu(attention, "neoverse-n1")), dropped).verdict == verdict
            assert harness.rejudged(on_x86, dropped).verdict == Verdict.WRONG_RESULT
        finding = triage(harness, on_cpu(pooled, "neoverse-n1"), (), 0)
        assert "stacks" in harness.worker.checks_off
    assert (finding.record["cpu"], finding.record["emulated"]) == ("neoverse-n1", True)
    assert title_of(finding).endswith("(only on neoverse-n1, emulated)")


def rounding_each_sum(seed):
    """A graph with an approximate rewrite beside a plain product, and that product as Arm adds it up in float16."""
    random = np.random.default_rng(seed)
    x, w = random.normal(size=(6, 15)).astype(np.float16), (random.normal(size=(15, 8)) / 4).astype(np.float16)
    text = f"""g (float16[6, 15] x, float16[15, 8] w) => (float16[6, 1] q, float16[6, 8] y)
        <uint8[15, 1] k = {{{", ".join(map(str, range(15)))}}}, float16[1, 1] s = {{11674}}> {{
        d = DequantizeLinear <axis = 0, block_size = 16> (k, s)  q = MatMul (x, d)  y = MatMul (x, w)
    }}"""
    total = np.zeros((6, 8), np.float16)
    for column, row in zip(x.T.astype(float), w.astype(float)):
        total = (total + np.outer(column, row)).astype(np.float16)
    return graph_case(text, opset=23, x=x, w=w), total


def test_sums_that_round_in_float16_may_lean_by_chance(harness):
    case, total = rounding_each_sum(83)  # one seed in a hundred leans this far
    trial = harness.examine(case)
    assert harness.rejudged(trial, replace(trial.outcome, outputs=[trial.outcome.outputs[0], total])).verdict == "match"


def test_what_arm_lacks_is_named(monkeypatch, tmp_path):
    runtime = resolve_runtime()
    monkeypatch.setattr(emulation, "_qemu", lambda: "")
    with pytest.raises(LackingCpuError, match="package qemu-user"):
        runtime.on("arm64")
    monkeypatch.setattr(emulation, "_qemu", lambda: "qemu-aarch64")
    monkeypatch.setattr(emulation, "_root", lambda: tmp_path / "none")
    with pytest.raises(LackingCpuError, match="onnxfuzz prepare arm"):
        runtime.on("cortex-a53")


@needs_web
def test_the_web_runtime_takes_contrib_operators_and_settings_and_survives_a_loop():
    gelu = one_node("Gelu", floats(1, -1), domain="com.microsoft", opset=1)
    padded = graph_case(
        """g (float[1, 1, 1, 1] x) => (float y) <int64[8] pads = {0, 0, 1, 0, 0, 0, 0, 0}> {
            padded = Pad (x, pads)
            y = MaxPool <kernel_shape = [2, 1]> (padded)
        }""",
        x=floats(-4).reshape(1, 1, 1, 1),
    )
    padded = replace(padded, outputs=(padded.outputs[0]._replace(type=None),))
    with Harness(resolve_runtime(OLD_RELEASE, "wasm")) as harness:
        assert harness.runtime.title.startswith("onnxruntime-web 1.24.")
        assert harness.outcome(ENDLESS, QUICK).death.timed_out
        assert harness.examine(gelu).verdict == Verdict.MATCH
        assert harness.examine(one_node("Identity", np.array(["é"], object))).verdict == Verdict.MATCH
        assert harness.examine(one_node("Identity", np.ones(1, BFLOAT16))).verdict == Verdict.UNSUPPORTED
        assert harness.examine(one_node("Add", floats(1, 2), floats(1, 2, 3))).verdict == Verdict.REJECTED
        # The runtime prints a warning about an experimental operator.
        assert harness.examine(WARNED_OF).verdict == Verdict.MATCH
        nothing = graph_case("g () => (optional(float[1]) y) { y = Optional <type = float[1]> () }")
        assert harness.examine(nothing).verdict == Verdict.UNSUPPORTED
        # It lacks n-grams longer than those counted, and here says only that the length does not fit 32 bits.
        grams = {"min_gram_length": 1, "max_gram_length": 2**32, "max_skip_count": 0, "mode": "TF"}
        grams |= {"ngram_counts": [0], "ngram_indexes": [0], "pool_int64s": [1]}
        assert harness.examine(one_node("TfIdfVectorizer", np.array([1]), **grams)).judgement.gap
        # An empty product leaves its output unwritten, which shows whether a session sees what an earlier one left.
        empty = np.ones((64, 0), np.int8), np.ones((0, 64), np.int8), floats(1), floats(1)
        product = one_node("MatMulIntegerToFloat", *empty, domain="com.microsoft", opset=1)
        seen = []
        for left in (3, 5):
            harness.outcome(one_node("Neg", np.full(1 << 14, left, np.float32)))
            seen.append(harness.outcome(product).outputs[0].tobytes())
        assert seen[0] == seen[1]
        # The fusion of Pad pads with minus infinity in the place of zero.
        settings = (Settings("none"), Settings("all"), Settings("all", disabled_passes=("Pad_Fusion",)))
        assert [harness.outcome(replace(padded, settings=each)).outputs[0].item() for each in settings] == [0, -4, 0]


@needs_web
def test_a_deadlock_on_the_web_is_seen_without_waiting_for_any_limit(tmp_path):
    """A planted one, in a stand-in for the package."""
    (tmp_path / "index.js").write_text("""
        new WebAssembly.Memory({ initial: 32 });
        const run = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
        const create = async () => ({ inputNames: ["x0"], release: async () => {}, run });
        module.exports = { env: { wasm: {} }, Tensor: class {}, InferenceSession: { create } };
    """)
    runtime = resolve_runtime(OLD_RELEASE, "wasm")
    with Harness(replace(runtime, web=runtime.web._replace(folder=str(tmp_path)))) as harness:
        assert harness.examine(one_node("Neg", floats(1))).deadlocked


@needs_web
def test_node_ends_with_a_harness_that_is_killed_while_a_case_loops(processes, tmp_path):
    (tmp_path / "loop.json").write_text(case_text(ENDLESS))
    replay = processes.start("onnxfuzz", "replay", "loop.json", "--provider", "wasm", "--runtime", OLD_RELEASE)
    nodes = []
    while not nodes:
        assert replay.poll() is None
        time.sleep(0.05)
        with suppress(psutil.Error):
            children = psutil.Process(replay.pid).children()
            nodes = [each for each in children if "web.js" in " ".join(each.cmdline()) and each.cpu_times().user > 0.7]
    os.kill(replay.pid, signal.SIGKILL)
    replay.wait()
    deadline = time.monotonic() + 60
    while processes.alive() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not processes.alive()
