// Declarations with the signatures of ONNX Runtime's test utilities (onnxruntime/test/unittest_util), for compiling
// exported tests without a build of ONNX Runtime. Overloads that compete with those in use are here too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_set>
#include <variant>
#include <vector>

#define ONNX_NAMESPACE onnx
#define ORT_TSTR(X) X

namespace gsl {
template <typename T>
struct span {
  span();
  template <typename U, typename = std::enable_if_t<std::is_same_v<const U, T>>>
  span(const std::vector<U>&);
};
}  // namespace gsl

namespace onnx {
struct TensorProto {
  void set_data_type(int32_t value);
  void add_dims(int64_t value);
  void add_string_data(const std::string& value);
  void set_raw_data(const std::string& value);
};
}  // namespace onnx

struct OrtValue {};

namespace onnxruntime {

constexpr const char *kOnnxDomain = "", *kMLDomain = "ai.onnx.ml", *kMSDomain = "com.microsoft";

struct IExecutionProvider {};
using PathString = std::string;
struct RunOptions;
struct TensorShapeVector {
  TensorShapeVector();
  TensorShapeVector(std::initializer_list<int64_t>);
};

class MLFloat16 {
  explicit MLFloat16(uint16_t x) noexcept;

 public:
  explicit MLFloat16(float v) noexcept;
};
struct BFloat16 {
  BFloat16(float v) noexcept;
};

#define FROM_BITS_TYPE(Name)             \
  struct Name {                          \
    struct FromBitsT {};                 \
    static FromBitsT FromBits();         \
    Name(unsigned char bits, FromBitsT); \
  }
FROM_BITS_TYPE(Float8E4M3FN);
FROM_BITS_TYPE(Float8E4M3FNUZ);
FROM_BITS_TYPE(Float8E5M2);
FROM_BITS_TYPE(Float8E5M2FNUZ);
FROM_BITS_TYPE(Float4E2M1x2);

template <typename Unpacked>
struct Int4x2Base {
  Int4x2Base(Unpacked val0, Unpacked val1);
};
template <typename Unpacked>
struct Int2x4Base {
  Int2x4Base(Unpacked val0, Unpacked val1, Unpacked val2, Unpacked val3);
};
using Int4x2 = Int4x2Base<int8_t>;
using UInt4x2 = Int4x2Base<uint8_t>;
using Int2x4 = Int2x4Base<int8_t>;
using UInt2x4 = Int2x4Base<uint8_t>;

struct Status {
  bool IsOK() const;
};
enum class TransformerLevel : int { Default, Level1, Level2, Level3, Level4, MaxLevel = Level4 };
struct SessionOptions {
  TransformerLevel graph_optimization_level;
  struct {
    int thread_pool_size;
  } intra_op_param;
  struct ConfigOptions {
    Status AddConfigEntry(const char* config_key, const char* config_value) noexcept;
  } config_options;
};

struct Node {
  void AddAttribute(std::string attr_name, int64_t value);
  void AddAttribute(std::string attr_name, float value);
  void AddAttribute(std::string attr_name, std::string value);
  void AddAttribute(std::string attr_name, ONNX_NAMESPACE::TensorProto value);
  void AddAttribute(std::string attr_name, gsl::span<const int64_t> values);
  void AddAttribute(std::string attr_name, gsl::span<const float> values);
  void AddAttribute(std::string attr_name, gsl::span<const std::string> values);
};

namespace test {

template <typename T>
struct SeqTensors {
  void AddTensor(const std::vector<int64_t>& shape0, const std::vector<T>& data0);
};

class BaseTester {
  using Dims = std::initializer_list<int64_t>;
  using DimParams = const std::vector<std::string>*;

 public:
  using DimsVariant = std::variant<std::vector<int64_t>, TensorShapeVector>;

#define FOR_BOTH_KINDS_OF_DIMS(D)                                                                                    \
  template <typename T>                                                                                              \
  void AddInput(const char* name, D dims, std::initializer_list<T> values, bool is_initializer = false,              \
                DimParams dim_params = nullptr);                                                                     \
  template <typename T>                                                                                              \
  void AddInput(const char* name, D dims, const std::vector<T>& values, bool is_initializer = false,                 \
                DimParams dim_params = nullptr);                                                                     \
  template <typename T>                                                                                              \
  void AddInput(const char* name, D dims, const T* p_values, const size_t size, bool is_initializer = false,         \
                DimParams dim_params = nullptr);                                                                     \
  template <typename T>                                                                                              \
  void AddOutput(const char* name, D dims, std::initializer_list<T> expected_values, bool sort_output = false,       \
                 float rel_error = 0.0f, float abs_error = 0.0f);                                                    \
  template <typename T>                                                                                              \
  void AddOutput(const char* name, D dims, const std::vector<T>& expected_values, bool sort_output = false,          \
                 float rel_error = 0.0f, float abs_error = 0.0f);                                                    \
  template <typename T>                                                                                              \
  void AddOutput(const char* name, D dims, const T* p_values, const size_t size, bool sort_output = false,           \
                 float rel_error = 0.0f, float abs_error = 0.0f);                                                    \
  template <typename T>                                                                                              \
  void AddOptionalTypeTensorInput(const char* name, D dims, const std::initializer_list<T>* values = nullptr,        \
                                  bool is_initializer = false, DimParams dim_params = nullptr);                      \
  template <typename T>                                                                                              \
  void AddOptionalTypeTensorOutput(const char* name, D dims, const std::initializer_list<T>* values = nullptr,       \
                                   bool sort_output = false, float rel_error = 0.0f, float abs_error = 0.0f)
  FOR_BOTH_KINDS_OF_DIMS(Dims);
  FOR_BOTH_KINDS_OF_DIMS(const DimsVariant&);

  template <typename T>
  void AddInput(const char* name, Dims dims, gsl::span<const T> values, bool is_initializer = false,
                DimParams dim_params = nullptr);
  template <typename T>
  void AddInput(const char* name, const T& val);
  template <typename T>
  void AddInput(const char* name, T&& val);
  template <typename TKey, typename TVal>
  void AddInput(const char* name, const std::map<TKey, TVal>& val);
  template <typename T>
  void AddOutput(const char* name, const T& val);
  template <typename T>
  void AddOutput(const char* name, T&& val);
  template <typename TKey, typename TVal>
  void AddOutput(const char* name, const std::vector<std::map<TKey, TVal>>& val);

  template <typename T>
  void AddSparseCooInput(const char* name, const std::vector<int64_t>& dims, const std::vector<T>& values,
                         const std::vector<int64_t>& indices, DimParams dim_params = nullptr);
  template <typename T>
  void AddSparseCooOutput(const char* name, const std::vector<int64_t>& dims, const std::vector<T>& expected_values,
                          const std::vector<int64_t>& expected_indices);
  template <typename T>
  void AddSeqInput(const char* name, const SeqTensors<T>& seq_tensors);
  template <typename T>
  void AddSeqOutput(const char* name, const SeqTensors<T>& seq_tensors, float rel_error = 0.0f, float abs_error = 0.0f);
  template <typename T>
  void AddOptionalTypeSeqInput(const char* name, const SeqTensors<T>* seq_tensors);
  template <typename T>
  void AddOptionalTypeSeqOutput(const char* name, const SeqTensors<T>* seq_tensors, float rel_error = 0.0f,
                                float abs_error = 0.0f);
  template <typename T>
  void AddOptionalInputEdge();
  template <typename T>
  void AddOptionalOutputEdge();

  void SetOutputAbsErr(const char* name, float v);
  void SetOutputRelErr(const char* name, float v);
  using CustomOutputVerifierFn = std::function<void(const std::vector<OrtValue>&, const std::string&)>;
  void SetCustomOutputVerifier(CustomOutputVerifierFn custom_output_verifier);

  enum class ExpectResult { kExpectSuccess, kExpectFailure };
  void Run(SessionOptions session_options, ExpectResult expect_result = ExpectResult::kExpectSuccess,
           const std::string& expected_failure_string = "",
           const std::unordered_set<std::string>& excluded_provider_types = {},
           const RunOptions* run_options = nullptr,
           std::vector<std::unique_ptr<IExecutionProvider>>* execution_providers = nullptr);
};

class OpTester : public BaseTester {
 public:
  explicit OpTester(std::string_view op, int opset_version = 7, std::string_view domain = kOnnxDomain,
                    bool verify_output = true);
  OpTester& AddShapeToTensorData(bool enable = true, int symbolic_dim = -1);

  // The real one forwards the value too, so a type that no overload of Node takes is an error.
  template <typename T>
  void AddAttribute(std::string name, T value) {
    Node().AddAttribute(name, value);
  }
};

class ModelTester : public BaseTester {
 public:
  explicit ModelTester(std::string_view test_name, const PathString& model_uri, int onnx_opset_version = -1);
};

}  // namespace test
}  // namespace onnxruntime
