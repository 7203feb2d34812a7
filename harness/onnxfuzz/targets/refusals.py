"""Read a runtime's error message: what kind of refusal it is, and its gist."""

import re
from typing import NamedTuple

# In the refusal of a model with a node that the provider under test does not take.
CPU_FALLBACK = "fallback to CPU EP has been explicitly disabled"
_UNSUPPORTED = re.compile(
    r"Could not find an implementation|is not a registered function/op|No Op registered for"
    rf"|only \*guarantees\* support|is under development|{CPU_FALLBACK}"
    r"|is not currently registered or supported"
    r"|dimension size (is )?known|must have a non null shape|shape must be known"  # a stated need for declared weights
)
_STATIC_SHAPE = re.compile(r"dimension size (is )?known|must have a non null shape|Input shape must have either \[C\]")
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
    r"|Exception during (initialization|loading): |Node \(.*?\) Op \(\w+\) "
    r"|/\S+\.(cc|h|cpp):\d+ .*?\)(?: const)?(?: \[with .*?\])? "  # a path, then a whole C++ signature
    r"|\S+\.(cc|h|cpp):\d+ \S+ "  # a file, then a function's name
)
_PARTICULARS = re.compile(r"\{.*?\}|\[[\d, -]*\]|\([\d, -]+\)|tensor\(\w+\)|-?\d[\d.e+-]*|-?\b(nan|inf)\b")


class Refusal(NamedTuple):
    status: str
    message: str
    at_run: bool


def is_unsupported(refusal: Refusal) -> bool:
    return refusal.status == "NOT_IMPLEMENTED" or bool(_UNSUPPORTED.search(refusal.message))


def demands_static_shape(refusal: Refusal) -> bool:
    """Whether an operator's shape inference wants numbers for extents, which a model need not declare."""
    return bool(_STATIC_SHAPE.search(refusal.message))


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
    return _PARTICULARS.sub("#", plain(refusal))[:60].rstrip()
