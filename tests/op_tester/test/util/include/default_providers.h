// The signature with which ONNX Runtime's tests make the CPU provider.
#pragma once

#include "test/providers/provider_test_utils.h"

namespace onnxruntime::test {
std::unique_ptr<IExecutionProvider> DefaultCpuExecutionProvider(bool enable_arena = true);
}
