"""The one record per operator that every consumer reads."""

import importlib
import inspect
import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from hypothesis_onnx import ops
from hypothesis_onnx.call import Call
from hypothesis_onnx.custom import CustomSchema, DeclarationError, supplied_libraries, supplied_schemas
from hypothesis_onnx.draw import Draw
from hypothesis_onnx.nonfinite import Confined
from hypothesis_onnx.rules import Doubt, Rule
from hypothesis_onnx.schemas.catalogue import installed_catalogue

Strategy = Callable[[Draw], Call]
Reference = Callable[[Call], Any]
Simpler = Callable[[Call], Iterable[dict[str, Any]]]


@dataclass(eq=False)
class Declaration:
    strategy: Strategy
    rules: tuple[Rule, ...]
    reference: Reference | None
    extremes: bool
    deterministic: bool
    file: Path  # the module that declares it
    doubts: tuple[Rule, ...]
    nonfinite: Confined | None
    shared_buffers: Mapping[int, int]
    constants: tuple[int, ...]
    simpler: Simpler | None
    _by_version: dict[int, tuple[Rule, ...]] = field(default_factory=dict)

    def rules_for(self, version: int) -> tuple[Rule, ...]:
        rules = self._by_version.get(version)
        if rules is None:
            rules = self._by_version[version] = tuple(
                each for each in self.rules if each.since <= version <= each.until
            )
        return rules


_declarations: dict[str, Declaration] = {}


def declare(
    operator: str,
    strategy: Strategy,
    rules: Iterable[Rule] = (),
    reference: Reference | None = None,
    *,
    extremes: bool = False,
    nonfinite: Confined | None = None,
    deterministic: bool = True,
    shared_buffers: Mapping[int, int] | None = None,
    constants: tuple[int, ...] = (),
    simpler: Simpler | None = None,
    schema: CustomSchema | None = None,
    library: str | os.PathLike[str] | None = None,
) -> None:
    """Declare an operator, named as `MaxPool` or `com.microsoft::MaxpoolWithMask`.

    `strategy` draws a valid call. `reference` gets a call that meets every rule, and returns its output or a tuple
    of outputs (see `results`). With `extremes`, drawn tensors include NaN, infinities and values at the type's
    limits, and the reference answers for them. Without, a call with such float inputs is unspecified, unless
    `nonfinite` says how far they reach: see `Confined` and `Propagates`.

    `shared_buffers` is for an operator that runs only when outputs are bound to the memory of inputs. It maps the
    position of each such input to that of its output. `constants` has the positions of the inputs that the schema
    calls constants. A runtime may refuse a model that feeds one.

    `simpler` helps shrinking where attributes must change together. It gets a valid call, and yields other attributes
    for it, the simplest first.

    `library` is a custom-operator library for every session to load. The runtime does not list the operators of
    such a library, so each needs its `schema`.
    """
    if operator in _declarations:
        raise DeclarationError(f"{operator} is declared twice.")
    if library is not None:
        path = Path(library).absolute()
        if not path.is_file():
            raise DeclarationError(f"The library of {operator}, {path}, does not exist.")
        if str(path) not in supplied_libraries:
            supplied_libraries.append(str(path))
    if schema is not None:
        supplied_schemas.append(schema.described(operator))
        installed_catalogue.cache_clear()
    rules, shared = tuple(rules), shared_buffers or {}
    _declarations[operator] = Declaration(
        (lambda draw: replace(strategy(draw), never_constant=tuple(shared))) if shared else strategy,
        tuple(each for each in rules if not isinstance(each, Doubt)),
        reference,
        extremes,
        deterministic,
        _declaring_file(),
        tuple(each for each in rules if isinstance(each, Doubt)),
        nonfinite,
        shared,
        constants,
        simpler,
    )


def _declaring_file() -> Path:
    """That of the module being imported, which may declare through a helper in another."""
    frame = inspect.currentframe()
    assert frame
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return Path(frame.f_code.co_filename)


def shared_buffers_of(operator: str) -> Mapping[int, int]:
    declaration = declarations().get(operator)
    return declaration.shared_buffers if declaration else {}


@cache
def declarations() -> dict[str, Declaration]:
    """Every declaration by operator name, including those that users add later."""
    for module in pkgutil.walk_packages(ops.__path__, f"{ops.__name__}."):
        importlib.import_module(module.name)
    return _declarations
