"""A case's program as Python: its steps, and the very methods with which the worker took them."""

import ast
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

from hypothesis_onnx.case import Case
from onnxfuzz.export.python_source import enclosed, initializers_source, values_source
from onnxfuzz.runtime.steps import Initializers, Values, method_calls


def step_lines(case: Case) -> list[str]:
    return [enclosed(f"program.{method}(", map(_argument, arguments), ")") for method, arguments in method_calls(case)]


def _argument(argument: Any) -> str:
    if type(argument) is Initializers:
        return initializers_source(argument)
    return values_source(argument, guarded=False) if type(argument) is Values else ascii(argument)


def class_source(case: Case) -> str:
    """`Program`, with the methods that the steps need."""
    heading, methods = _program_class()
    needed = _with_those_called(["__init__", "close", *(call.method for call in method_calls(case))], methods)
    return "\n\n".join([heading, *(text for name, text in methods.items() if name in needed)])


def _with_those_called(names: Iterable[str], methods: dict[str, str]) -> set[str]:
    called = {each for name in names for each in re.findall(r"self\.(\w+)\(", methods[name]) if each in methods}
    return {*names, *(_with_those_called(called, methods) if called else ())}


@cache
def _program_class() -> tuple[str, dict[str, str]]:
    """It is read and not imported, since that would load the runtime into this process."""
    text = files("onnxfuzz.runtime.worker").joinpath("program.py").read_text("utf-8")
    (program,) = (each for each in ast.parse(text).body if isinstance(each, ast.ClassDef))
    lines, (docstring, *methods) = text.splitlines(), program.body
    return "\n".join(lines[program.lineno - 1 : docstring.end_lineno]), {
        each.name: "\n".join(lines[each.lineno - 1 : each.end_lineno])
        for each in methods
        if isinstance(each, ast.FunctionDef)
    }
