"""Each memory check fires. The faults are planted in a real custom-operator library, to test the harness."""

import json
import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from building import one_node

from hypothesis_onnx.case import Settings
from hypothesis_onnx.encoding import model_bytes
from onnxfuzz.store.casefile import case_text, read_case
from onnxfuzz.targets.malformed_file import ONNX_NAME, MalformedFile, malformed_case, malformed_file_of

EXAMPLE = Path(__file__).parents[1] / "examples" / "custom-operator"
LOOP = "for (size_t at = 0; at < x.size; at++) y[at] = scale * x.data[at] + b.data[at % width];"
GUARDED_HEAP = pytest.mark.skipif(platform.machine() != "x86_64", reason="this release's heap is guarded on x86-64")

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")


@pytest.fixture
def planted(tmp_path):
    """Builds the example with another loop. Returns the arguments that name a case of it and declare it."""

    def plant(code, *flags, delivery="undeclared", width=16, **settings):
        folder = shutil.copytree(EXAMPLE, tmp_path / "library")
        source = (folder / "scaled_bias.c").read_text()
        assert LOOP in source
        (folder / "scaled_bias.c").write_text(source.replace(LOOP, code))
        subprocess.run(
            ["cc", "-shared", "-fPIC", *flags, "-olibscaled_bias.so", "scaled_bias.c"], cwd=folder, check=True
        )
        x = np.arange(width, dtype=np.float32)
        case = one_node("ScaledBias", x, x, domain="com.example", opset=1, delivery=delivery)
        (tmp_path / "case.json").write_text(case_text(replace(case, settings=Settings(**settings))))
        return "case.json", "--declare", folder / "my_operators.py"

    return plant


def reading(place):
    return f"{LOOP} *(volatile float *)&{place};"


@pytest.mark.parametrize(
    ("code", "options", "verdict", "words"),
    [
        (LOOP, {}, "match", ""),
        (reading("x.data[x.size]"), {}, "out-of-bounds", "read just past the end of input x0 (64 bytes)"),
        (reading("x.data[-1]"), {"guard": "before"}, "out-of-bounds", "read 4 bytes before input x0"),
        (f"{LOOP} b.data[3] = 9;", {}, "out-of-bounds", "wrote byte 14 of input x1"),
        ("for (;;);", {}, "hang", "did not end"),
        ("abort();", {}, "crash", "SIGABRT"),
        (f'if (!malloc(1L << 30)) return refuse("std::bad_alloc"); {LOOP}', {}, "memory", ""),
        pytest.param(reading("y[x.size]"), {}, "out-of-bounds", "end of a buffer", marks=GUARDED_HEAP),
        pytest.param(f"{LOOP} y[x.size] = 0;", {"width": 5}, "out-of-bounds", "wrote just past", marks=GUARDED_HEAP),
        pytest.param(f"{LOOP} y[-1] = 0;", {}, "out-of-bounds", "wrote 4 bytes before a buffer", marks=GUARDED_HEAP),
        pytest.param(reading("b.data[16]"), {"delivery": "constant"}, "out-of-bounds", "constant", marks=GUARDED_HEAP),
        (LOOP.replace("at = 0", "at = 1"), {}, "unstable", "unwritten memory"),
        (f"{LOOP} y[0] += *(volatile float *)((char *)malloc(2000) + 1000);", {}, "unstable", "unwritten memory"),
    ],
)
def test_a_planted_fault_gets_its_verdict(cli, planted, code, options, verdict, words):
    (result,) = cli("replay", *planted(code, **options), json=True).json["results"]
    assert result["verdict"] == verdict
    assert words in result.get("happened", "")


def test_a_file_whose_write_does_not_fault_is_shrunk(cli, planted, tmp_path):
    arguments = planted(f"{LOOP} b.data[3] = 9;")
    case = read_case(tmp_path / "case.json").case
    model = onnx.load_from_string(model_bytes(case))
    model.doc_string = "not needed"
    file = MalformedFile.of_bytes(model.SerializeToString(), ONNX_NAME, {})
    (tmp_path / "case.json").write_text(case_text(malformed_case(file, case.feeds, case.settings)))
    assert cli("shrink", *arguments, "--out", "small.json").returncode == 1
    assert b"not needed" not in malformed_file_of(read_case(tmp_path / "small.json").case).content


STRAYS = """
    switch ((int)x.data[0]) {
    case 1: abort();
    case 2: memcpy(y, x.data + 1024, *(volatile size_t *)&x.size * 4096); break;
    case 3: memset((char *)y + 4096, 0, *(volatile size_t *)&x.size * 4096); break;
    case 4: y[x.size] = 0; break;
    case 5: y[-1] = 0; break;
    case 6: b.data[0] = 9; break;
    case 7: ((volatile float *)0)[4] = 0; break;
    case 8: __asm__("call 1f; .pushsection .text.bare, \\"ax\\";"
        "1: push %rbp; xor %ebp, %ebp; mov (%rbp), %eax; .popsection"); break;
    case 9: { char *to = (char *)y + 4096; __asm__ volatile("rep movsb" :: "D"(to), "S"(x.data), "c"(4L)); } break;
    case 10: __asm__ volatile("rep movsb" :: "D"(y), "S"(x.data + 1024), "c"(4L)); break;
    }
"""
ACCESSES = [None, "read", "write", "write", "write", "write", "write", "read", "write", "read"]
REPORT_STACKS = """
import json, sys
from dataclasses import replace
from pathlib import Path
from onnxfuzz.harness import Harness
from onnxfuzz.runtime.resolve import resolve_runtime
from onnxfuzz.store.casefile import read_case
with Harness(resolve_runtime(declared=[sys.argv[1]])) as harness:
    case = read_case(Path("case.json")).case
    for number in range(1, 11):
        values = {name: value * 0 + number for name, value in case.values.items()}
        outcome = harness.examine(replace(case, values=values)).outcome
        print(json.dumps([outcome.access, outcome.stack]))
"""


@GUARDED_HEAP
def test_every_way_to_go_wrong_in_one_kernel_gives_the_same_stack(planted, tmp_path):
    """Through the C library, through assembly with no unwinding tables, and for writes that do not fault."""
    *_, declarations = planted(LOOP + STRAYS, "-include", "string.h", width=5)
    command = [sys.executable, "-c", REPORT_STACKS, declarations]
    printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout
    accesses, stacks = zip(*map(json.loads, printed.splitlines()))
    assert list(accesses) == ACCESSES
    assert len(stacks[0]) > 5
    assert list(stacks) == [stacks[0]] * len(ACCESSES)


@pytest.mark.parametrize(("place", "within"), [("x.data[x.size]", True), ("x.data[x.size + 64]", False)])
def test_a_read_that_padding_would_hide_is_ranked_apart(cli, planted, place, within):
    finding = cli("shrink", *planted(reading(place), width=5), json=True).json
    assert (finding["verdict"], finding["within_padding"]) == ("out-of-bounds", within)


def test_a_session_with_the_arena_is_run_more_than_once(cli, planted):
    arguments = planted(f"{LOOP} static int runs; y[0] += runs++ == 1;", arena=True)
    (result,) = cli("replay", *arguments, json=True).json["results"]
    assert result["verdict"] == "unstable"
    assert "later run" in result["happened"]


def test_a_sanitizers_report_is_the_evidence(cli, planted, tmp_path):
    found = subprocess.run(["cc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    if not Path(found).is_file():
        pytest.skip("the compiler has no AddressSanitizer")
    python = tmp_path / "python"
    preload = f'LD_PRELOAD="{found} libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0'
    python.write_text(f'#!/bin/sh\n{preload} exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    arguments = planted(f"{LOOP} ((volatile char *)malloc(8))[8] = 0;", "-fsanitize=address", width=1)
    finding = cli("shrink", *arguments, "--runtime", python, json=True).json
    assert finding["verdict"] == "out-of-bounds"
    assert "AddressSanitizer: heap-buffer-overflow" in finding["log"]
