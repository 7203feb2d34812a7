"""Read a runtime's error message: what kind of refusal it is, and its gist."""

import re
from typing import NamedTuple

# In the refusal of a model with a node that the provider under test does not take.
CPU_FALLBACK = "fallback to CPU EP has been explicitly disabled"
_NO_KERNEL = re.compile(r"Could not find an implementation|is not a registered function/op|No Op registered for")
_UNSUPPORTED = re.compile(
    rf"{_NO_KERNEL.pattern}|only \*guarantees\* support|is under development|{CPU_FALLBACK}"
    r"|is not currently registered or supported|Unsupported model IR version"
)
_OPERATOR = re.compile(
    r"(?:implementation for|registered for|while running|Op \() ?(\w+)|(\w+)\(-?\d+\) is not a registered"
)
_OUT_OF_MEMORY = re.compile(r"bad_alloc|[Ff]ailed to allocate|MemoryError|Cannot allocate memory")
# The standard library's complaints about a size, which are a failed allocation when that size is really needed.
_TOO_LARGE = re.compile(
    r"bad_array_new_length|length_error|larger than max_size|vector::(reserve|_M_\w+_(append|insert))"
)
_LEAKED = re.compile(
    r"_M_range_check|map::at|_Map_base::at|hash_map<>::at|Vector::at|basic_string::|bad[ _](optional|variant)[ _]access"
    r"|std::get: |bad_function_call|\bsto[ifdl]+\b|[Uu]nknown exception|std::exception"
)
_GRAPH_CHECK = re.compile(r"InferenceError|This is an invalid model|Type Error|\[ParseError")
_NOISE = re.compile(
    r"Non-zero status code returned while running \w+ node\. Name:'.*?' Status Message: "
    r"|\[TypeInferenceError\] Graph attribute inferencing failed: "  # which a body adds to the error of a node in it
    r"|Load model from .*? failed: ?"
    r"|Exception during (initialization|loading): |Node \(.*?\) Op \(\w+\) "
    r"|/\S+\.(cc|h|cpp):\d+ .*?\)(?: const)?(?: \[with .*?\])? "  # a path, then a whole C++ signature
    r"|\S+\.(cc|h|cpp):\d+ \S+ "  # a file, then a function's name
)
# What inlining adds to a name, and the name of a node that ends a message.
_MADE_UP_NAMES = re.compile(r"(?<=: )(_inlfunc_[^\W_]+_)+(?=\w+ for node:)|(?<=for node:) .*")
_PARTICULARS = re.compile(
    r"(?<=Type ')[^']+"
    r"|\{.*?\}|\[[\d, -]*\]|\([\d, -]+\)|tensor\(\w+\)|-?\d[\d.e+-]*|-?\b(nan|inf)\b"
)
# After 60 characters, and the rest of the word that they end in.
_GIST_END = re.compile(r"^(.{59}(?:\w+|.)).*")


class Refusal(NamedTuple):
    status: str
    message: str
    at_run: bool


def is_unsupported(refusal: Refusal) -> bool:
    return refusal.status == "NOT_IMPLEMENTED" or bool(_UNSUPPORTED.search(refusal.message))


def lacks_kernel(refusal: Refusal) -> bool:
    return bool(_NO_KERNEL.search(refusal.message))


def lacks_schema(refusal: Refusal) -> bool:
    return "is not a registered function/op" in refusal.message


def refused_operator(refusal: Refusal) -> str:
    """The type of the node that a message names, or "" if it names none."""
    named = _OPERATOR.search(refusal.message)
    return (named[1] or named[2]) if named else ""


def is_narrowing(refusal: Refusal) -> bool:
    """A value did not fit the runtime's own integer type, which has 32 bits in WebAssembly."""
    return "narrowing_error" in refusal.message


def is_out_of_memory(refusal: Refusal) -> bool:
    return bool(_OUT_OF_MEMORY.search(refusal.message))


def is_leaked_exception(refusal: Refusal, *, size_is_legitimate: bool) -> bool:
    """Whether the C++ library threw, rather than a check of the runtime's own."""
    return bool(_LEAKED.search(refusal.message) or (not size_is_legitimate and _TOO_LARGE.search(refusal.message)))


def is_graph_check(refusal: Refusal) -> bool:
    """Whether shape inference or the model checker refused, in its own words, before any kernel could."""
    return refusal.status == "INVALID_GRAPH" or bool(_GRAPH_CHECK.search(refusal.message))


def plain(refusal: Refusal) -> str:
    """The message without source locations and wrappers."""
    return " ".join(_NOISE.sub("", refusal.message).split())


def gist(refusal: Refusal) -> str:
    """What stays the same in a message from case to case and from build to build."""
    return _GIST_END.sub(r"\1", _PARTICULARS.sub("#", _MADE_UP_NAMES.sub("", plain(refusal)))).rstrip()
