"""Count the graphs that each optimiser pass of the installed ONNX Runtime changes, from the runtime's own log.

Usage: python benchmarks/optimizer_passes.py [GRAPHS] [SEED]
"""

import os
import re
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from random import Random

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from hypothesis_onnx import installed_catalogue, model_bytes
from hypothesis_onnx.draw import Choices
from hypothesis_onnx.generation.graphs.composing import draw_graph
from hypothesis_onnx.subgraphs import all_nodes
from onnxfuzz.targets.passes import PASSES, RULE_SETS
from onnxfuzz.targets.session_config import Config, draw_config

LOGGED = re.compile(r"GraphTransformer (\w+) modified: (\d)")


def logged(model: bytes, config: Config, disabled: set[str]) -> list[tuple[str, str]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 1, 1
    for extent in range(1, 5) if config else ():  # a symbolic extent is named after its number
        options.add_free_dimension_override_by_name(f"n{extent}", extent)
    for key, value in config:
        options.add_session_config_entry(key, value)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
        with suppress(Exception):  # a refused graph counts for the passes that ran before
            onnxruntime.InferenceSession(model, options, disabled_optimizers=disabled, enable_fallback=False)
        log.seek(0)
        return LOGGED.findall(log.read())


def passes_of(model: bytes, config: Config) -> dict[str, bool]:
    """Whether each pass changed the model. A rule counts if it does so while the other rules are disabled."""
    entries = logged(model, config, set())
    changed = {name: (name, "1") in entries for name, _ in entries}
    if any(changed.get(name) for name in RULE_SETS):
        rules = set(PASSES) - changed.keys()
        for rule in rules:
            if any(name in RULE_SETS and flag == "1" for name, flag in logged(model, config, rules - {rule})):
                changed[rule] = True
    return {name: flag for name, flag in changed.items() if name not in RULE_SETS}


def main(graphs: int = 5000, seed: int = 0) -> None:
    choices, catalogue = Choices(Random(seed).random), installed_catalogue()
    counts: Counter[str] = Counter()
    process = ProcessPoolExecutor(1)
    for _ in range(graphs):
        with np.errstate(all="ignore"):
            case = draw_graph(choices, catalogue)
        config = draw_config(choices, {node.op_type for node in all_nodes(case.nodes)})
        try:
            changed = process.submit(passes_of, model_bytes(case), config).result()
            counts.update({name: int(flag) for name, flag in changed.items()})
        except BrokenProcessPool:
            process = ProcessPoolExecutor(1)
    process.shutdown()
    for name, count in (+counts).most_common():
        print(f"{count:6} {name}")
    print(f"Changed no graph: {', '.join(name for name in PASSES if not counts[name])}")
    print(f"{len(+counts)} passes of onnxruntime {catalogue.version} changed at least one of {graphs} graphs.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
