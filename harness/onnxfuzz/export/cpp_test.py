"""A case as a regression test in the form of ONNX Runtime's own. It passes once the defect is fixed."""

import re
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Floats, Graph, Map, Optional, Sequence, Sparse, Strings, TypeName, Value
from hypothesis_onnx.dtypes import CODE, FLOAT, FLOATS, STRING, Array
from hypothesis_onnx.encoding import model_bytes
from hypothesis_onnx.results import Close, Satisfying
from hypothesis_onnx.schemas.catalogue import CPU
from onnxfuzz.export.cpp_demand import Demand, demand_of
from onnxfuzz.export.cpp_source import (
    braced,
    comment,
    elements,
    float_source,
    integer_source,
    integers_source,
    literal,
    string_source,
    type_source,
)
from onnxfuzz.export.expected import bounds_of, stand_in
from onnxfuzz.export.script import Script
from onnxfuzz.export.subject import Form, NotExportableError, Subject
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.report.terminal import SECURITY_NOTE

_DOMAINS = {"": "kOnnxDomain", "ai.onnx.ml": "kMLDomain", "com.microsoft": "kMSDomain"}
_LEVELS = {"none": "Default", "basic": "Level1", "extended": "Level2", "all": "MaxLevel"}
# Those that ONNX Runtime's tests can make, as `DefaultCudaExecutionProvider()` does.
_PROVIDERS = ("Cpu", "Cuda", "Tensorrt", "Dml", "Dnnl", "OpenVINO", "CoreML", "Nnapi", "Qnn", "Xnnpack", "WebGpu")
_TEST, _MODEL = "test.cc", "test_model.onnx"
FILES = (_TEST, _MODEL)
_ONLY_WITH_SANITIZER = (
    "#ifndef __SANITIZE_ADDRESS__",
    'GTEST_SKIP() << "Without AddressSanitizer, this test may pass with no fix.";',
    "#endif",
)
_FILE = """{notes}

#include <limits>

#include "gtest/gtest.h"
#include "test/providers/provider_test_utils.h"
#include "test/util/include/default_providers.h"

namespace onnxruntime {{
namespace test {{

TEST({suite}Test, {name}) {{
{body}
}}

}}  // namespace test
}}  // namespace onnxruntime
"""


def cpp_test(subject: Subject, script: Callable[[], Script]) -> Form:
    trial = subject.trial
    demand = demand_of(subject, script)
    test = _Test(subject, demand)
    notes = [*subject.evidence, *([SECURITY_NOTE] if subject.is_private else [])]
    if trial.verdict == Verdict.HANG:
        notes.append("Without the fix, this test does not end.")
    body = textwrap.indent("\n".join(test.lines), "  ", lambda line: not line.startswith("#"))
    text = _FILE.format(
        notes="\n".join(comment(line) for note in notes for line in textwrap.wrap(note, 116, break_on_hyphens=False)),
        suite=_identifier(trial.case.nodes[0].op_type if len(trial.case.nodes) == 1 else "Graph"),
        name=_identifier(subject.name),
        body=re.sub(r" +$", "", body, flags=re.MULTILINE),
    )
    files = {_TEST: text.encode(), **({_MODEL: test.model} if test.model else {})}
    if demand.is_proposal:
        return Form(files, "it proposes a message for the error; change it to the one that the fix gives")
    return Form(files, "it needs a build with AddressSanitizer, and skips elsewhere" * demand.needs_sanitizer)


def _identifier(text: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"Case{name}"


class _Test:
    def __init__(self, subject: Subject, demand: Demand) -> None:
        self._subject, self._trial, self._case = subject, subject.trial, subject.trial.case
        self._demand, self._results, self._answers = demand, demand.results, demand.answers
        self.lines: list[str] = []
        self.model = b""  # the file that the test loads, if it does not build its model itself
        self._declares_shapes = True
        self._variables = 0
        self._stand_ins = [stand_in(subject, self._results, index) for index in range(len(self._case.outputs))]
        if self._fits_op_tester:
            self._add_operator()
        else:
            self._add_model()
        self._add_run()

    @property
    def _fits_op_tester(self) -> bool:
        case, node = self._case, self._case.nodes[0]
        names = [name for name in (*node.inputs, *node.outputs) if name]
        return (
            len(case.nodes) == 1
            and not case.packaging.features()
            and node.domain in case.opsets
            and not any(isinstance(value, Graph | TypeName) for value in node.attrs.values())
            and "symbolic" not in case.delivery.values()
            and len(set(names)) == len(names)
            and all(name in case.values for name in node.inputs if name)
            and [name for name in node.outputs if name] == [port.name for port in case.outputs]
            and all(answer is not None or other is not None for answer, other in zip(self._answers, self._stand_ins))
        )

    def _add_operator(self) -> None:
        case, node = self._case, self._case.nodes[0]
        domain = _DOMAINS.get(node.domain) or literal(node.domain)
        self.lines.append(f"OpTester test({literal(node.op_type)}, {case.opsets[node.domain]}, {domain});")
        for name, value in node.attrs.items():
            self.lines.append(f"test.AddAttribute({literal(name)}, {self._attribute(value)});")
        for name in node.inputs:
            if name:
                self._declare_shapes(case.delivery[name] != "undeclared")
                self._add_value("Input", name, case.values[name], ", true" * (case.delivery[name] == "constant"))
            else:
                self.lines.append("test.AddOptionalInputEdge<float>();")
        # A declared shape would let shape inference refuse the model before the kernel sees it.
        self._declare_shapes(False)
        indices = iter(range(len(case.outputs)))
        for name in node.outputs:
            if name:
                self._add_output(next(indices))
            else:
                self.lines.append("test.AddOptionalOutputEdge<float>();")

    def _add_model(self) -> None:
        path = f"testdata/{self._subject.name}.onnx"
        self.model = model_bytes(self._case)
        self.lines.append(comment(f"Copy {_MODEL} to onnxruntime/test/{path}"))
        self.lines.append(f"ModelTester test({literal(self._subject.name)}, ORT_TSTR({literal(path)}));")
        for name, value in self._case.feeds.items():
            self._add_value("Input", name, value)
        for index in range(len(self._case.outputs)):
            self._add_output(index)

    def _declare_shapes(self, declared: bool) -> None:
        if declared != self._declares_shapes:
            self._declares_shapes = declared
            self.lines.append(f"test.AddShapeToTensorData({str(declared).lower()});")

    def _variable(self, kind: str, initial: str = "") -> str:
        self._variables += 1
        name = f"value{self._variables}"
        self.lines.append(f"{kind} {name}{initial};")
        return name

    def _attribute(self, value: Any) -> str:
        if isinstance(value, np.ndarray):
            return self._tensor_proto(value)
        if isinstance(value, Floats):
            return f"std::vector<float>{braced(map(float_source, value))}"
        if isinstance(value, Strings):
            return f"std::vector<std::string>{braced(f'std::string({string_source(each)})' for each in value)}"
        if isinstance(value, list):
            return f"std::vector<int64_t>{integers_source(value)}"
        if isinstance(value, str):
            return f"std::string({string_source(value)})"
        return float_source(value) if isinstance(value, float) else f"int64_t{{{integer_source(value)}}}"

    def _tensor_proto(self, array: Array) -> str:
        name = self._variable("ONNX_NAMESPACE::TensorProto")
        self.lines.append(f"{name}.set_data_type({CODE[array.dtype]});  // {dtypes.NAME[array.dtype]}")
        self.lines += [f"{name}.add_dims({extent});" for extent in array.shape]
        if array.dtype == STRING:
            self.lines += [f"{name}.add_string_data({each});" for each in elements(array)]
        else:
            self.lines.append(f"{name}.set_raw_data({string_source(dtypes.to_bytes(array))});")
        return name

    def _add_output(self, index: int) -> None:
        name, answer, empty = self._case.outputs[index].name, self._answers[index], self._stand_ins[index]
        if answer is None:
            self._add_value("Output", name, np.empty(0, FLOAT) if empty is None else empty)
            return
        result = self._results[index] if self._results else None
        if isinstance(result, Satisfying) or (isinstance(result, Close) and np.any(result.free)):
            self.lines.append("// This is one of several right answers.")
        self._add_value("Output", name, answer)
        if isinstance(answer, np.ndarray) and answer.size:
            # Both are set, since OpTester's own would hide a small error.
            for kind, error in zip(("Abs", "Rel"), bounds_of(result)):
                if error or answer.dtype in FLOATS:
                    self.lines.append(f"test.SetOutput{kind}Err({literal(name)}, {float_source(error)});")

    def _add_value(self, side: str, name: str, value: Value | list[Any], more: str = "") -> None:
        """`side` is Input or Output."""
        if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
            value = Sequence(value[0].dtype if value else FLOAT, value)
        if isinstance(value, np.ndarray):
            call, arguments = f"Add{side}<{type_source(value.dtype)}>", f"{_tensor(value)}{more}"
        elif isinstance(value, Sequence):
            call, arguments = f"AddSeq{side}", self._sequence(value)
        elif isinstance(value, Optional):
            call, arguments = self._optional(side, value)
        elif isinstance(value, Sparse):
            kind = type_source(value.values.dtype)
            values = f"std::vector<{kind}>{braced(elements(value.values))}"
            call = f"AddSparseCoo{side}"
            arguments = f"{integers_source(value.shape)}, {values}, {integers_source(value.indices.ravel().tolist())}"
        else:
            first = value if isinstance(value, Map) else value[0]
            types = f"<{type_source(first.keys.dtype)}, {type_source(first.values.dtype)}>"
            call = f"Add{side}{types}"
            if isinstance(value, Map):
                arguments = self._variable(f"const std::map{types}", f" = {_pairs(value)}")
            else:
                arguments = self._variable(f"const std::vector<std::map{types}>", f" = {braced(map(_pairs, value))}")
        self.lines.append(f"test.{call}({literal(name)}, {arguments});")

    def _sequence(self, value: Sequence) -> str:
        name = self._variable(f"SeqTensors<{type_source(value.dtype)}>")
        self.lines += [f"{name}.AddTensor({_tensor(item)});" for item in value.items]
        return name

    def _optional(self, side: str, optional: Optional) -> tuple[str, str]:
        kind, value = type_source(dtypes.element_dtype(optional.type)), optional.value
        if isinstance(value, np.ndarray):
            values = self._variable(f"const std::initializer_list<{kind}>", f" = {braced(elements(value))}")
            return f"AddOptionalTypeTensor{side}<{kind}>", f"{integers_source(value.shape)}, &{values}"
        if optional.type.startswith("tensor"):
            return f"AddOptionalTypeTensor{side}<{kind}>", "{}, nullptr"
        return f"AddOptionalTypeSeq{side}<{kind}>", "nullptr" if value is None else f"&{self._sequence(value)}"

    def _add_run(self) -> None:
        demand = self._demand
        self._add_session()
        if demand.error is None and any(answer is None for answer in self._answers):
            self.lines.append("// The right outputs are not known. Without the fix, the run does not get that far.")
            self.lines.append("test.SetCustomOutputVerifier([](const std::vector<OrtValue>&, const std::string&) {});")
        if demand.error is not None and self._trial.expectation.kind != "invalid":
            self.lines.append("// The case breaks no rule, so a fix may also return a result.")
        if demand.is_proposal:
            self.lines.append("// The message is a proposal. Change it to a part of the one that the fix gives.")
        result = f"OpTester::ExpectResult::kExpect{'Success' if demand.error is None else 'Failure'}"
        self.lines.append(f"test.Run(options, {result}, {literal(demand.error or '')}, {{}}, nullptr, &providers);")
        self.lines += _ONLY_WITH_SANITIZER * demand.needs_sanitizer

    def _add_session(self) -> None:
        settings, provider = self._case.settings, self._subject.harness.runtime.provider
        maker = next((each for each in _PROVIDERS if f"{each}ExecutionProvider".lower() == provider.lower()), None)
        if maker is None:
            raise NotExportableError(f"ONNX Runtime's tests cannot make a {provider}")
        # OpTester alone makes shape inference strict, which can refuse a model before the kernel sees it.
        entries = {"session.strict_shape_type_inference": "0"}
        entries |= dict(settings.config)
        entries |= {} if settings.prepack else {"session.disable_prepacking": "1"}
        entries |= {} if provider == CPU else {"session.disable_cpu_ep_fallback": "1"}
        arena = f"/*enable_arena=*/{str(settings.arena).lower()}" if provider == CPU else ""
        self.lines += [
            "SessionOptions options;",
            f"options.graph_optimization_level = TransformerLevel::{_LEVELS[settings.optimization]};",
            f"options.intra_op_param.thread_pool_size = {settings.threads};",
            *(
                f"ASSERT_TRUE(options.config_options.AddConfigEntry({literal(key)}, {literal(value)}).IsOK());"
                for key, value in entries.items()
            ),
            "// Unless a provider is named, a test passes without running where no kernel has the node's types.",
            "std::vector<std::unique_ptr<IExecutionProvider>> providers;",
            f"providers.push_back(Default{maker}ExecutionProvider({arena}));",
        ]


def _tensor(array: Array) -> str:
    return f"{integers_source(array.shape)}, {braced(elements(array))}"


def _pairs(value: Map) -> str:
    return braced(f"{{{key}, {each}}}" for key, each in zip(elements(value.keys), elements(value.values)))
