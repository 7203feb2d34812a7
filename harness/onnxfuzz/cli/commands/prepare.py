"""`onnxfuzz prepare`."""

from enum import StrEnum
from typing import Annotated

import typer

from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.cli import common
from onnxfuzz.report.terminal import say
from onnxfuzz.runtime.client import Worker
from onnxfuzz.runtime.emulation import prepare_emulation
from onnxfuzz.targets.cpus import ARM_CORES
from onnxfuzz.targets.web import WASM


class Machine(StrEnum):
    arm = "arm"
    wasm = WASM


def command(
    machine: Annotated[Machine, typer.Argument(help="What to prepare.")],
    runtime: common.RuntimeOption = None,
) -> None:
    """Fetch what is needed to run cases on another kind of machine. It needs no root."""
    if machine is Machine.wasm:
        say(common.console, f"{common.runtime_from(runtime, WASM).title} is ready for --provider {WASM}.")
        return
    tested = common.runtime_from(runtime, CPU)
    prepare_emulation(common.notify)
    worker = Worker(tested.on(next(iter(ARM_CORES)), common.notify), common.parse_memory("256M"), coverage=False)
    try:
        worker.checks_off  # noqa: B018 - it waits until the runtime has loaded
    finally:
        worker.close()
    say(common.console, f"{tested.title} is ready for --cpu {','.join(ARM_CORES)}.")
