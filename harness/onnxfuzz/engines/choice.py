"""The engines by name."""

import enum
import time
from pathlib import Path

from onnxfuzz.engines.engine import Engine
from onnxfuzz.engines.families import Families
from onnxfuzz.engines.random_engine import RandomEngine


class EngineName(enum.StrEnum):
    random = "random"
    hypothesis = "hypothesis"
    atheris = "atheris"


DEFAULT_ENGINE = EngineName.random


def new_engine(
    name: EngineName, seed: int, targets: list[str], families: Families, folder: Path | None, *, repeatable: bool
) -> Engine:
    """`folder` is the campaign's, unless the job runs on another machine. Each engine imports its library."""
    if name is EngineName.random:
        return RandomEngine(seed)
    if name is EngineName.atheris:
        from onnxfuzz.engines.atheris_engine import AtherisEngine

        return AtherisEngine(seed ^ (0 if repeatable else time.time_ns()), targets)
    from onnxfuzz.engines.hypothesis_engine import HypothesisEngine

    return HypothesisEngine(families, folder)
