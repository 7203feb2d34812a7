"""Make one library see an x86-64 processor with fewer features. Linux with glibc only.

Each `cpuid` instruction of the library becomes a trap, whose handler runs the instruction and clears some bits.
The code that the library then chooses runs at full speed. Exported scripts hold this file, so it stands alone.
"""

import ctypes
import json
import mmap
import os
import signal
import struct

_EAX, _EBX, _ECX, _EDX = range(4)
# For each group of features: the leaf, subleaf, register and bits of `cpuid`. The first bit stands for the group.
_FEATURES: "dict[str, list[tuple[int, int | None, int, tuple[int, ...]]]]" = {
    "avx": [(1, None, _ECX, (28,))],
    "avx2": [(7, 0, _EBX, (5, 3, 8)), (1, None, _ECX, (12, 29))],
    "avx-vnni": [(7, 1, _EAX, (4,))],
    "avx512": [(7, 0, _EBX, (30, 16, 17, 28, 31))],
    "avx512-vnni": [(7, 0, _ECX, (11, 1, 6, 12, 14)), (7, 0, _EBX, (21, 26, 27)), (7, 0, _EDX, (2, 3, 8, 23))],
    "avx512-bf16": [(7, 1, _EAX, (5,))],
    "amx": [(7, 0, _EDX, (24, 22, 25)), (7, 1, _EAX, (21,))],
    "avx-vnni-int8": [(7, 1, _EDX, (4, 5, 8, 10, 19, 21)), (7, 1, _EAX, (23,))],
}
_TRAP = b"\x90\xcc"  # nop; int3. A coverage breakpoint may take the first byte.
# Where a signal's context holds each register.
_SAVED, _SAVED_STACK, _SAVED_PLACE = (144, 128, 152, 136), 160, 168
_NUMBERS = (0, 3, 1, 2)  # of eax, ebx, ecx and edx in an instruction
_WITH_CONTEXT = 4
_libc = ctypes.CDLL(None, use_errno=True)


def host_features() -> list[str]:
    # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid; store the four at r8; pop rbx; ret
    code = bytes.fromhex("53 4989d0 89f8 89f1 0fa2 418900 41895804 41894808 4189500c 5b c3")
    cpuid = ctypes.CFUNCTYPE(None, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p)(_executable(code))
    registers = (ctypes.c_uint32 * 4)()
    cpuid(0, 0, registers)
    last_leaf, found = registers[_EAX], []
    for name, ((leaf, subleaf, register, bits), *_) in _FEATURES.items():
        cpuid(leaf, subleaf or 0, registers)
        if leaf <= last_leaf and registers[register] >> bits[0] & 1:
            found.append(name)
    return found


def load_with_only(features: list[str], library: str, sites: list[int]) -> None:
    """Load a library that is to see only these features. `sites` are the offsets of its `cpuid` instructions.

    Its constructors already ask. So it is changed at the point where the loader stops for debuggers.
    """
    library, word = os.path.realpath(library), ctypes.c_uint64.from_address
    answer, pending = _executable(_answering(features)), list(sites)
    stop = word(ctypes.addressof(ctypes.c_char.in_dll(_libc, "_r_debug")) + 16).value
    original = ctypes.string_at(stop, 1)

    def at_stop(number: int, info: int, context: int) -> None:
        top = word(context + _SAVED_STACK)
        word(context + _SAVED_PLACE).value = word(top.value).value  # the loader's function only returns
        top.value += 8
        with open("/proc/self/maps", "rb") as maps:
            rows = [row for row in maps if row.rstrip(b"\n").endswith(os.fsencode(library))]
        if any(row.split()[1] == b"r-xp" for row in rows):
            while pending:
                _overwrite(int(rows[0].split(b"-")[0], 16) + pending.pop(), _TRAP)
            _overwrite(stop, original)
            _on_trap(answer)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(at_stop)
    _on_trap(ctypes.cast(handler, ctypes.c_void_p).value or 0)
    _overwrite(stop, b"\xcc")
    ctypes.CDLL(library)
    if pending:
        raise RuntimeError("the library was loaded before its features could be hidden")


def _answering(features: list[str]) -> bytes:
    """A signal handler in machine code, since a thread of the runtime must not wait for Python's lock."""

    def move(opcode: bytes, register: int, offset: int) -> bytes:
        return opcode + bytes([0x80 | _NUMBERS[register] << 3]) + struct.pack("i", offset)  # to or from [r8 + offset]

    code = b"\x53\x49\x89\xd0" + move(b"\x49\x8b", _EAX, _SAVED_PLACE)  # push rbx; mov r8, rdx
    code += b"\x66\x81\x78\xfe" + _TRAP + b"\x74\x02\x0f\x0b"  # any other trap is a crash
    code += move(b"\x41\x8b", _EAX, _SAVED[_EAX]) + move(b"\x41\x8b", _ECX, _SAVED[_ECX])
    code += b"\x89\xc6\x89\xcf\x0f\xa2"  # mov esi, eax; mov edi, ecx; cpuid
    for leaf, subleaf, register, bits in (row for name in _FEATURES if name not in features for row in _FEATURES[name]):
        step = bytes([0x81, 0xE0 | _NUMBERS[register]]) + struct.pack("I", 0xFFFFFFFF - sum(1 << bit for bit in bits))
        if subleaf is not None:
            step = bytes([0x83, 0xFF, subleaf, 0x75, len(step)]) + step  # cmp edi; jne
        code += bytes([0x83, 0xFE, leaf, 0x75, len(step)]) + step  # cmp esi; jne
    return code + b"".join(move(b"\x49\x89", *each) for each in enumerate(_SAVED)) + b"\x5b\xc3"  # pop rbx; ret


def _on_trap(handler: int) -> None:
    _libc.sigaction(signal.SIGTRAP, struct.pack("Q128xi12x", handler, _WITH_CONTEXT), None)


def _executable(code: bytes) -> int:
    allocate = _libc.valloc
    allocate.restype = ctypes.c_void_p
    page: int = allocate(mmap.PAGESIZE)
    _overwrite(page, code)
    return page


def _overwrite(address: int, code: bytes) -> None:
    before = address % mmap.PAGESIZE
    if _libc.mprotect(ctypes.c_void_p(address - before), before + len(code), 7):
        raise OSError(ctypes.get_errno(), "this system does not let code be changed")
    ctypes.memmove(address, code, len(code))


if __name__ == "__main__":
    print(json.dumps(host_features()))
