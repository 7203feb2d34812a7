"""One call on a stack, as far as it can be named."""

from typing import NamedTuple


class Frame(NamedTuple):
    function: str | None  # with its namespaces and class, and without arguments
    file: str | None  # relative to the runtime's source tree
    line: int | None
    kernel: str | None  # the class of the operator kernel or optimiser pass that the function belongs to
    guess: bool  # the names are inferred from other functions, such as its callers
    offset: int  # in the runtime's library
    start: int  # the offset of the function, which every place inside it shares
