"""Whether an instruction that faulted was reading or writing."""

from functools import cache
from typing import Literal

Access = Literal["read", "write"]

# These only read their first operand. Any other instruction with memory there writes it.
_ONLY_READING = ("cmp", "test", "bt", "push", "call", "jmp", "div", "idiv", "mul", "imul", "ldmxcsr", "vldmxcsr")
_STORING_X87 = ("fst", "fist", "fnst", "fbst", "fxsave")
# For x86-64, the bytes of the longest instruction are always sent.
_ARM_LENGTH = 4
_ARM_ACCESSES: dict[str, Access] = {"ld": "read", "st": "write", "dc": "write"}


@cache
def access_of(code: bytes, *, at_destination: bool) -> Access | None:
    """A string copy has two operands in memory, and `at_destination` says which of them faulted."""
    import capstone

    if len(code) == _ARM_LENGTH:
        arm = next(capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM).disasm_lite(code, 0, 1), None)
        return _ARM_ACCESSES.get(arm[2][:2]) if arm else None
    decoded = next(capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite(code, 0, 1), None)
    if decoded is None:
        return None
    name, (first, _, rest) = decoded[2].split()[-1], decoded[3].partition(",")
    if "[" not in first:
        return "read" if "[" in rest else None
    if name in _ONLY_READING or name.startswith("cmps") or (name.startswith("f") and not name.startswith(_STORING_X87)):
        return "read"
    return "write" if at_destination or "[" not in rest else "read"
