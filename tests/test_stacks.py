"""Stacks, the names in them, and the functions that a case enters."""

import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from building import one_node

from hypothesis_onnx.case import Settings
from onnxfuzz.harness import PATIENT
from onnxfuzz.native.atlas import Atlas, build_atlas
from onnxfuzz.native.code_map import map_code
from onnxfuzz.native.cxx_names import plain_name, symbol_name
from onnxfuzz.native.instruction import access_of
from onnxfuzz.native.names import Names, build_index
from onnxfuzz.native.reach import reach_of
from onnxfuzz.runtime.encoded import Encoded
from onnxfuzz.store.casefile import read_case

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs Linux on x86-64"
)
NEEDS_COMPILER = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("addr2line")), reason="needs cc and binutils"
)


def request_for(harness, case):
    return harness._request(Encoded.of(case), harness.expectation(case), PATIENT)


@pytest.mark.parametrize(
    ("name", "kernel", "file", "access"),
    [
        ("onehot-empty-prefix", "OneHotOp", "onehot.cc", None),
        ("mask-spatial-mismatch", "MaxpoolWithMask", "maxpool_with_mask.h", "read"),
    ],
)
def test_a_stripped_wheel_names_the_kernel_of_a_crash(old_harness, corpus, name, kernel, file, access):
    outcome = old_harness.examine(read_case(corpus / "founding" / f"{name}.json").case).outcome
    frames = old_harness.runtime.frames(outcome.stack)
    frame = next(each for each in frames if each.kernel and not each.guess)
    assert (frame.kernel, outcome.access) == (kernel, access)
    assert frame.function.endswith(f"{kernel}::Compute")
    assert file in [Path(each.file).name for each in frames if each.file]
    assert outcome.death.site == frames[0].offset


def test_a_footprint_holds_the_kernel_that_ran_whatever_ran_before(harness):
    x = np.float32([[1, 2]])
    requests = {name: request_for(harness, one_node(name, x)) for name in ("Softmax", "Transpose")}
    first = {name: harness.worker.footprint(request) for name, request in requests.items()}
    assert {name: harness.worker.footprint(requests[name]) for name in reversed(requests)} == first
    for name, footprint in first.items():
        kernels = {frame.kernel for frame in harness.runtime.frames(footprint) if not frame.guess}
        assert kernels & {*requests} == {name}
    threaded = request_for(harness, replace(one_node("Softmax", x), settings=Settings(threads=2)))
    assert "Softmax" in {frame.kernel for frame in harness.runtime.frames(harness.worker.footprint(threaded))}


@NEEDS_COMPILER
def test_symbols_and_debug_information_are_used(tmp_path):
    (tmp_path / "lib.c").write_text(
        'const char *text = "a";\n\nstatic int hidden(int x) { return x; }\nvoid *use = hidden;\n'
    )
    subprocess.run(["cc", "-g", "-shared", "-fPIC", "-olib.so", "lib.c"], cwd=tmp_path, check=True)
    listed = subprocess.run(["nm", "lib.so"], cwd=tmp_path, capture_output=True, text=True).stdout.split()
    start = int(listed[listed.index("hidden") - 2], 16)
    names = Names(tmp_path / "lib.so", build_index(tmp_path / "lib.so"))
    frame = names.frame(start + 4)
    assert (frame.function, Path(frame.file).name, frame.line, frame.start) == ("hidden", "lib.c", 3, start)
    atlas = Atlas(map_code(tmp_path / "lib.so"), build_atlas(tmp_path / "lib.so", names))
    (file,) = reach_of(atlas, atlas.code.offsets == start).files
    assert (Path(file.file).name, file.reached, file.guessed, file.functions[0].function) == ("lib.c", 1, 0, "hidden")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("a::Status a::Pool<T, U>::Compute(a::Context*) const [with T = float; U = a::B<int>]", "a::Pool::Compute"),
        ("const T* a::Tensor::Data() const [with T = long int]", "a::Tensor::Data"),
        ("a::F(int)::<lambda(std::ptrdiff_t)> mutable", "a::F::lambda"),
        ("a::F(int)::{lambda(long)#2}::operator()(long) const", "a::F::lambda"),
        (
            "std::_Function_handler<void (long, long), a::F<int, int>(int)::{lambda(long)#1}>::_M_invoke()",
            "a::F::lambda",
        ),
        ("void a::{anonymous}::Functor<T>::operator()(T&) const", "a::Functor::operator()"),
        ("std::ostream& a::operator<<(std::ostream&, const a::Shape&)", "a::operator<<"),
    ],
)
def test_names_lose_their_types(text, name):
    assert plain_name(text) == name


def test_a_cold_part_has_its_functions_name():
    assert symbol_name("_ZNK1a4PoolIfE7ComputeEv.cold") == "a::Pool::Compute"


@pytest.mark.parametrize(
    ("code", "access"),
    [
        ("8b07", "read"),  # mov eax, [rdi]
        ("8907", "write"),  # mov [rdi], eax
        ("0107", "write"),  # add [rdi], eax
        ("3907", "read"),  # cmp [rdi], eax
        ("f73f", "read"),  # idiv [rdi]
        ("ff5010", "read"),  # call [rax + 16]
        ("62f17c481107", "write"),  # vmovups [rdi], zmm0
        ("c4e27d2e0f", "write"),  # vmaskmovps [rdi], ymm0, ymm1
        ("f3aa", "write"),  # rep stosb
        ("c3", None),  # ret
    ],
)
def test_an_instruction_reads_or_writes(code, access):
    assert access_of(bytes.fromhex(code), at_destination=False) == access
