"""A session that is put through the steps of a program, by ONNX Runtime's public API.

An exported script holds the methods of `Program` that it needs, so they use nothing else of this package.
"""

from __future__ import annotations

import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime as ort


class Program:
    """Every entry of `answers` is from a run on `feeds`. They are read at the end, so later steps must spare them."""

    def __init__(self, model: Any, feeds: Any, new_options: Any, new_session: Any, folder: str) -> None:
        self.model, self.feeds, self.folder = model, feeds, folder
        self.new_options, self.new_session = new_options, new_session
        self.answers: list[Any] = []
        self.other_feeds: list[Any] = []
        self.extents: dict[str, int] = {}
        self.weights: dict[str, Any] = {}
        self.attributes: dict[str, Any] = {}
        self.entries: dict[str, str] = {}
        self.session: Any = None

    def options(self) -> Any:
        options = self.new_options()
        for name, extent in self.extents.items():
            options.add_free_dimension_override_by_name(name, extent)
        for name, value in self.weights.items():
            options.add_initializer(name, value)
        for name, value in self.attributes.items():
            setattr(options, name, value)
        for key, text in self.entries.items():
            options.add_session_config_entry(key, text)
        return options

    def opened(self) -> Any:
        if self.session is None:
            self.session = self.new_session(self.model, self.options())
        return self.session

    def close(self) -> None:
        self.session = None

    def run(self) -> None:
        self.answers.append(self.opened().run(None, self.feeds))

    def run_and_shrink_arena(self) -> None:
        options = ort.RunOptions()
        if self.new_options().enable_cpu_mem_arena:
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        self.answers.append(self.opened().run(None, self.feeds, options))

    def run_for_each_output(self) -> None:
        session = self.opened()
        self.answers.append([session.run([each.name], self.feeds)[0] for each in session.get_outputs()])

    def run_on_other_inputs(self, values: Any) -> None:
        """The runtime may refuse them."""
        session = self.opened()
        self.other_feeds.append({**self.feeds, **values})
        with suppress(Exception):
            session.run(None, self.other_feeds[-1])

    def run_without_an_input(self) -> None:
        """Through a binding, since `run` would refuse it before the runtime could."""
        binding = self.opened().io_binding()
        with suppress(Exception):
            for name, value in [*self.feeds.items()][1:]:
                binding.bind_cpu_input(name, value)
            for output in self.session.get_outputs():
                binding.bind_output(output.name)
            self.session.run_with_iobinding(binding)

    def run_terminated(self) -> None:
        session, options = self.opened(), ort.RunOptions()
        options.terminate = True
        with suppress(Exception):
            session.run(None, self.feeds, options)

    def run_together(self, threads: int) -> None:
        session, start = self.opened(), threading.Barrier(threads)

        def work(thread: int) -> None:
            start.wait()
            for turn in range(thread, thread + 4):
                if self.other_feeds and turn % 2:
                    with suppress(Exception):
                        session.run(None, self.other_feeds[turn // 2 % len(self.other_feeds)])
                else:
                    self.answers.append(session.run(None, self.feeds))

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))

    def run_bound(self, preallocated: bool) -> None:
        """Twice with one binding. Only numeric tensors can be bound."""
        self.run()
        session, plain = self.opened(), self.answers[-1]
        if not all(isinstance(each, np.ndarray) and each.dtype != object for each in (*self.feeds.values(), *plain)):
            return
        binding, buffers = session.io_binding(), []
        for name, value in self.feeds.items():
            binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(value))
        for output, like in zip(session.get_outputs(), plain):
            if preallocated:
                buffers.append(ort.OrtValue.ortvalue_from_shape_and_type(like.shape, like.dtype.type))
                if like.size:
                    ctypes.memset(buffers[-1].data_ptr(), 0x5B, like.nbytes)
                binding.bind_ortvalue_output(output.name, buffers[-1])
            else:
                binding.bind_output(output.name)
        for _ in range(2):
            session.run_with_iobinding(binding)
            self.answers.append([each.numpy().copy() for each in buffers or binding.get_outputs()])

    def add_defaults(self, initializers: bytes, left_out: list[str]) -> None:
        """Give inputs initializers. Two serialised models in a row are read as one."""
        self.close()
        self.model += initializers
        self.feeds = {name: value for name, value in self.feeds.items() if name not in left_out}

    def fix_dimensions(self, extents: dict[str, int]) -> None:
        self.close()
        self.extents = extents

    def plan_without_reuse(self) -> None:
        self.close()
        self.attributes["enable_mem_reuse"] = False

    def plan_by_priority(self) -> None:
        self.close()
        self.attributes["execution_order"] = ort.ExecutionOrder.PRIORITY_BASED

    def plan_for_shapes(self, shapes: str) -> None:
        self.close()
        self.entries["session.max_shape_override"] = shapes

    def profile(self) -> None:
        self.close()
        self.attributes.update(enable_profiling=True, profile_file_prefix=os.path.join(self.folder, "profile"))

    def collect_memory_stats(self) -> None:
        """The file is written beside the model."""
        source, _ = self.files("")
        options = self.options()
        options.add_session_config_entry("session.collect_node_memory_stats_to_file", f"{source}.csv")
        self.session = self.new_session(source, options)

    def split_into_streams(self) -> None:
        """One session writes its partition to a file. The next gets every other node on a second stream."""
        import json  # here, so that an exported script has it

        path, options = self.files(".json")[1], self.options()
        options.add_session_config_entry("session.node_partition_config_file", path)
        self.new_session(self.model, options)
        with open(path) as file:
            partition = json.load(file)
        if len(nodes := partition.get("streams", [[]])[0]) > 1:
            with open(path, "w") as file:
                json.dump(
                    {**partition, "streams": [nodes[::2], nodes[1::2]], "devices": partition["devices"] * 2}, file
                )
            self.session = self.new_session(self.model, options)

    def share_weights(self, weights: Any) -> None:
        """Two sessions get the same buffers for their constants, and the first is closed while the second lives."""
        self.close()
        self.weights = {name: ort.OrtValue.ortvalue_from_numpy(value) for name, value in weights.items()}
        second = self.new_session(self.model, self.options())
        self.run()
        self.session = second

    def files(self, suffix: str) -> tuple[str, str]:
        """The model in a file, and where to save it."""
        self.close()
        stem = os.path.join(self.folder, str(len(os.listdir(self.folder))))
        with open(f"{stem}.onnx", "wb") as file:
            file.write(self.model)
        return f"{stem}.onnx", f"{stem}.saved{suffix}"

    def save(self, suffix: str, external_from: int | None, entries: dict[str, str]) -> str:
        """`external_from` is the size in bytes from which a constant goes to a second file."""
        (source, saved), options = self.files(suffix), self.options()
        options.optimized_model_filepath = saved
        if external_from is not None:
            key = "session.optimized_model_external_initializers"
            options.add_session_config_entry(f"{key}_file_name", f"{os.path.basename(saved)}.data")
            options.add_session_config_entry(f"{key}_min_size_in_bytes", str(external_from))
        for key, text in entries.items():
            options.add_session_config_entry(key, text)
        self.answers.append(self.new_session(source, options).run(None, self.feeds))
        return saved

    def save_and_load(self, suffix: str, external_from: int | None = None, prepacked: bool = False) -> None:
        entries = {"session.save_external_prepacked_constant_initializers": "1"} if prepacked else {}
        self.session = self.new_session(self.save(suffix, external_from, entries), self.new_options())

    def save_and_load_from_memory(self, suffix: str, external_from: int | None = None) -> None:
        saved, options = self.save(suffix, external_from, {}), self.new_options()
        if os.path.exists(f"{saved}.data") and (size := os.path.getsize(f"{saved}.data")):
            if not hasattr(options, "add_external_initializers_from_files_in_memory"):
                raise NotImplementedError("NOT_IMPLEMENTED: this release takes no external data from memory")
            self.data = np.fromfile(f"{saved}.data", np.uint8)  # it must outlive the session
            options.add_external_initializers_from_files_in_memory(
                [f"{os.path.basename(saved)}.data"], [self.data], [size]
            )
        with open(saved, "rb") as file:
            self.session = self.new_session(file.read(), options)

    def save_and_load_minimal(self) -> None:
        """As for a minimal build: the file records fusions, and loading replays them."""
        key, options = "optimization.minimal_build_optimizations", self.new_options()
        options.add_session_config_entry(key, "apply")
        options.add_session_config_entry("session.enable_saved_runtime_optimizations", "1")
        self.session = self.new_session(self.save(".ort", None, {key: "save"}), options)

    def compile_and_load(self, external_from: int | None = None) -> None:
        if not hasattr(ort, "ModelCompiler"):
            raise NotImplementedError("NOT_IMPLEMENTED: this release has no model compiler")
        (source, saved), options = self.files(".onnx"), self.options()
        arguments: dict[str, Any] = {}
        if external_from is not None:
            arguments["external_initializers_file_path"] = f"{os.path.basename(saved)}.data"
            arguments["external_initializers_size_threshold"] = external_from
        if "graph_optimization_level" in ort.ModelCompiler.__init__.__code__.co_varnames:
            arguments["graph_optimization_level"] = options.graph_optimization_level
        ort.ModelCompiler(options, source, **arguments).compile_to_file(saved)
        self.session = self.new_session(saved, self.new_options())
