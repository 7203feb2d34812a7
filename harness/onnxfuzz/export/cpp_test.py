"""A case as a regression test in the form of ONNX Runtime's own. It passes once the defect is fixed."""

import re
import textwrap
from typing import Any

import numpy as np

from hypothesis_onnx import dtypes
from hypothesis_onnx.case import Floats, Graph, Map, Optional, Sequence, Sparse, Strings, TypeName, Value, type_of
from hypothesis_onnx.dtypes import CODE, FLOAT, FLOATS, STRING, Array
from hypothesis_onnx.results import Close, Satisfying
from hypothesis_onnx.schemas.catalogue import CPU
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
from onnxfuzz.export.expected import expected_results, one_answer, tolerances
from onnxfuzz.export.onnx_folder import MODEL
from onnxfuzz.export.subject import Subject
from onnxfuzz.oracle.verdict import Verdict
from onnxfuzz.report.terminal import SECURITY_NOTE

_DOMAINS = {"": "kOnnxDomain", "ai.onnx.ml": "kMLDomain", "com.microsoft": "kMSDomain"}
_LEVELS = {"none": "Default", "basic": "Level1", "extended": "Level2", "all": "MaxLevel"}
# OpTester tries every provider of a build, and each refuses in its own words, or not at all.
_OTHER_PROVIDERS = (
    "Cuda",
    "CudaNHWC",
    "Tensorrt",
    "Dml",
    "Dnnl",
    "OpenVINO",
    "CoreML",
    "Nnapi",
    "Qnn",
    "Xnnpack",
    "WebGpu",
)
_FILE = """{notes}

#include <limits>

#include "gtest/gtest.h"
#include "test/providers/provider_test_utils.h"

namespace onnxruntime {{
namespace test {{

TEST({suite}Test, {name}) {{
{body}
}}

}}  // namespace test
}}  // namespace onnxruntime
"""


def cpp_test(subject: Subject) -> str:
    trial = subject.trial
    notes = [*subject.evidence, *([SECURITY_NOTE] if subject.is_private else [])]
    if trial.verdict in (Verdict.OUT_OF_BOUNDS, Verdict.UNSTABLE):
        notes.append("The defect may show only in a build with a sanitizer.")
    if trial.verdict in (Verdict.HANG, Verdict.MEMORY):
        notes.append("The test sets no limit of time or memory.")
    if trial.case.earlier:
        notes.append("The defect needs earlier runs in the same process, which this test leaves out.")
    return _FILE.format(
        notes="\n".join(comment(line) for note in notes for line in textwrap.wrap(note, 116, break_on_hyphens=False)),
        suite=_identifier(trial.case.nodes[0].op_type if len(trial.case.nodes) == 1 else "Graph"),
        name=_identifier(subject.name),
        body=re.sub(r" +$", "", textwrap.indent("\n".join(_Test(subject).lines), "  "), flags=re.MULTILINE),
    )


def _identifier(text: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"Case{name}"


class _Test:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._trial, self._case = subject, subject.trial, subject.trial.case
        self.lines: list[str] = []
        self._declares_shapes = True
        self._variables = 0
        kind = self._trial.expectation.kind
        self._results = expected_results(subject)
        # Where a refusal and a result are both right, a test has to choose.
        undecided = kind != "valid" and self._results is None
        returned = self._trial.outcome.outputs and self._trial.verdict != Verdict.WRONG_RESULT
        self._fails = kind == "invalid" or (undecided and not returned)
        self._answers = [one_answer(result) for result in self._results or [None] * len(self._case.outputs)]
        self._stand_ins = [self._stand_in(index) for index in range(len(self._case.outputs))]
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
            and node.domain in case.opsets
            and not any(isinstance(value, Graph | TypeName) for value in node.attrs.values())
            and "symbolic" not in case.delivery.values()
            and len(set(names)) == len(names)
            and all(name in case.values for name in node.inputs if name)
            and [name for name in node.outputs if name] == [port.name for port in case.outputs]
            and all(answer is not None or other is not None for answer, other in zip(self._answers, self._stand_ins))
        )

    def _stand_in(self, index: int) -> Value | None:
        """An empty value of an output's type, for a test that never looks at it."""
        case, node = self._case, self._case.nodes[0]
        port, returned = case.outputs[index], (self._trial.outcome.outputs or [None] * len(case.outputs))[index]
        for known in (self._results and self._results[index], returned):
            if hasattr(known, "shape") and hasattr(known, "dtype"):
                return np.empty(0, known.dtype)  # type: ignore[union-attr]
        name = port.type
        schema = self._subject.harness.catalogue.schema(node.operator, case.opsets.get(node.domain, 0))
        if not name and schema and schema.inputs and schema.outputs and port.name in node.outputs:
            parameter = schema.output(node.outputs.index(port.name)).type
            alike = [each for at, each in enumerate(node.inputs) if schema.input(at).type == parameter]
            types = [type_of(case.values[each]) for each in alike if each in case.values][:1] or schema.types[parameter]
            name = types[0] if len(types) == 1 else None
        return np.empty(0, dtypes.element_dtype(name)) if name and name.startswith("tensor") else None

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
        self.lines.append(comment(f"Copy {MODEL} to onnxruntime/test/{path}"))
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
        name, answer, stand_in = self._case.outputs[index].name, self._answers[index], self._stand_ins[index]
        if answer is None:
            self._add_value("Output", name, np.empty(0, FLOAT) if stand_in is None else stand_in)
            return
        result = self._results[index] if self._results else None
        if isinstance(result, Satisfying) or (isinstance(result, Close) and np.any(result.free)):
            self.lines.append("// This is one of several right answers.")
        self._add_value("Output", name, answer)
        if isinstance(result, Close) and answer.size:
            relative = result.ulps * dtypes.epsilon(result.dtype) if result.dtype in FLOATS else 0.0
            rest = tolerances(result) - relative * np.abs(np.asarray(result.value, np.float64))
            absolute = float(np.max(rest, initial=0.0, where=np.isfinite(rest)))
            for kind, error in (("Abs", absolute), ("Rel", relative)):
                if error:
                    spelled = float_source(np.float32(f"{max(error, 1e-37) * 1.05:.2g}"))
                    self.lines.append(f"test.SetOutput{kind}Err({literal(name)}, {spelled});")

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
        expectation, arguments = self._trial.expectation, self._session_options()
        if not self._fails:
            if any(answer is None for answer in self._answers):
                self.lines.append("// The right outputs are not known, so the run only has to succeed.")
                self.lines.append(
                    "test.SetCustomOutputVerifier([](const std::vector<OrtValue>&, const std::string&) {});"
                )
            self.lines.append(f"test.Run({', '.join(arguments)});")
            return
        errors = expectation.rules[0].errors if expectation.rules else ()
        if expectation.kind != "invalid":
            self.lines.append("// The case breaks no rule, so a fix may also return a result.")
        elif not errors:
            self.lines.append("// Replace the empty string with a part of the new error message.")
        provider = self._subject.harness.runtime.provider
        others = [f"k{each}ExecutionProvider" for each in (*_OTHER_PROVIDERS, *["Cpu"] * (provider != CPU))]
        excluded = braced(each for each in others if each.lower() != f"k{provider.lower()}")
        arguments += ["OpTester::ExpectResult::kExpectFailure", literal(errors[0].fragment if errors else ""), excluded]
        self.lines.append(f"test.Run({', '.join(arguments)});")

    def _session_options(self) -> list[str]:
        settings, lines = self._case.settings, []
        if settings.threads > 1:
            lines.append(f"options.intra_op_param.thread_pool_size = {settings.threads};")
        if not settings.prepack:
            lines.append(
                'ASSERT_TRUE(options.config_options.AddConfigEntry("session.disable_prepacking", "1").IsOK());'
            )
        if not lines and settings.optimization == "none":
            return []
        level = f"options.graph_optimization_level = TransformerLevel::{_LEVELS[settings.optimization]};"
        self.lines += ["SessionOptions options;", level, *lines]
        return ["options"]


def _tensor(array: Array) -> str:
    return f"{integers_source(array.shape)}, {braced(elements(array))}"


def _pairs(value: Map) -> str:
    return braced(f"{{{key}, {each}}}" for key, each in zip(elements(value.keys), elements(value.values)))
