"""C++ names, from a symbol or from a compiler's own text, in one short form."""

import ctypes
import re
from functools import cache

_NOISE = re.compile(r" \[with .*|\[abi:\w+\]|\(anonymous namespace\)::|\{anonymous\}::|^.*? thunk to ")
_OPERATOR = re.compile(r"operator(\(\)|\[\]|<=>|<<=?|>>=?|->|[<>]=?| (new|delete)(\[\])?)")
_BRACKET = re.compile(r"([<>(){}])")
_LAMBDA = re.compile(r"(::lambda(::operator#\d+)?)+(::_FUN)?")


def demangle(symbol: str) -> str:
    """Takes a symbol, or the name of a type as run-time type information has it."""
    library = _cxx_library()
    address = library.__cxa_demangle(symbol.encode(), None, None, None)
    if not address:
        return symbol
    text = ctypes.string_at(address).decode()
    library.free(ctypes.c_void_p(address))
    return text


@cache
def _cxx_library() -> ctypes.CDLL:
    library = ctypes.CDLL("libstdc++.so.6")
    library.__cxa_demangle.restype = ctypes.c_void_p
    return library


def symbol_name(symbol: str) -> str:
    """A suffix such as `.cold` marks a part or a copy of a function."""
    whole = symbol.partition(".")[0]
    return plain_name(demangle(whole)) if whole.startswith("_Z") else whole


def plain_name(text: str) -> str:
    """Without return type, parameters or template arguments. A lambda of `f` is `f::lambda`."""
    text = _NOISE.sub("", text)
    if text.startswith("std::_Function_handler<") and "{lambda" in text:
        # The body of a lambda is compiled into the function through which std::function calls it.
        text = _second_argument(text)
    operators = [found[0] for found in _OPERATOR.finditer(text)]
    numbers = iter(range(len(operators)))
    text = _OPERATOR.sub(lambda _: f"operator#{next(numbers)}", text)
    text = re.sub(r"::([<{])lambda", r"::lambda\1", text)
    outer = re.sub(r" (const|volatile|noexcept|mutable|&&?)(?=::|$| )", "", _outside_brackets(text))
    name = _LAMBDA.sub("::lambda", outer.strip().rpartition(" ")[2].lstrip("*&"))
    return re.sub(r"operator#(\d+)", lambda found: operators[int(found[1])], name)


def _outside_brackets(text: str) -> str:
    depth, kept = 0, []
    for part in _BRACKET.split(text):
        if _BRACKET.match(part):
            depth += 1 if part in "<({" else -1
        elif not depth:
            kept.append(part)
    return "".join(kept)


def _second_argument(text: str) -> str:
    depth, start = 0, 0
    for found in re.finditer(r"[<>(){},]", text):
        if found[0] != ",":
            depth += 1 if found[0] in "<({" else -1
            if not depth:
                return text[start : found.start()]
        elif depth == 1:
            start = found.end()
    return text
