"""The messages of providers and runtimes that do not speak as ONNX Runtime's CPU kernels do."""

import re

# How they say that they lack something.
_LACKING = re.compile(
    r"\bun(supported|implemented)|(not|n't) (yet |currently |be )?(support|implement)"
    r"|\bonly\b.*\bsupport|supports? only|(needs to|must) be (a )?(known|static|const)",
    re.IGNORECASE,
)
# OpenVINO, like a chain of Rust errors, gives its outermost context first and the cause last.
_OPENVINO_CONTEXT = re.compile(r"(Exception from|failed at) \S+:\d+:\n")
_RUST_OUT_OF_MEMORY = re.compile(r"memory allocation of \d+ bytes failed|failed to allocate Layout")
# After one of these CUDA errors, every later call in the process fails too. The runtime gives a number or a name.
DEVICE_FAULT = (
    r"CUDA failure (214|700|702|710|71[4-9]):|CUDA error cudaError(ECCUncorrectable|Illegal(Address|Instruction)|Assert"
    r"|Launch(Timeout|Failure)|HardwareStackError|MisalignedAddress|InvalidAddressSpace|InvalidPc)"
)


def in_own_words(status: str, message: str) -> tuple[str, str]:
    """Tell what a runtime lacks from what it gets wrong, and keep the words that tell two refusals apart."""
    if _LACKING.search(message):
        status = "NOT_IMPLEMENTED"
    if "\nCaused by:" in message:
        message = re.split(r"\nCaused by:\s+(?:0: )?|\n +\d+: ", message)[-1]
    elif _OPENVINO_CONTEXT.search(message):
        message = message.rstrip().rpartition("\n")[2]
    return status, message


def aborted_for_memory(log: str) -> bool:
    """Rust aborts where C++ would throw."""
    return bool(_RUST_OUT_OF_MEMORY.search(log))


def panicked(log: str) -> bool:
    """Every Rust panic aborts in the same place, so that place tells nothing."""
    return "panicked at" in log
