// A custom-operator library with one operator, com.example::ScaledBias: Y = scale * X + B, along the last axis of X.
//
//   cc -shared -fPIC -o libscaled_bias.so scaled_bias.c
//
// With -DUNCHECKED it trusts the length of B, which gives onnxfuzz something to find.
// The wheels have no C header, so this declares the little that it needs of version 16 of the C API.

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

enum { API_VERSION = 16, INVALID_ARGUMENT = 2, FLOAT_TENSOR = 1, MOST_AXES = 32 };

// The API is a table of functions, in which none ever moves. Each returns NULL, or an error.
enum {
  CreateStatus = 0,
  CreateCustomOpDomain = 26,
  CustomOpDomain_Add = 27,
  AddCustomOpDomain = 28,
  GetTensorMutableData = 51,
  GetDimensionsCount = 61,
  GetDimensions = 62,
  GetTensorTypeAndShape = 65,
  KernelInfoGetAttribute_float = 85,
  KernelContext_GetInput = 90,
  KernelContext_GetOutput = 91,
  ReleaseStatus = 93,
  ReleaseTensorTypeAndShapeInfo = 99,
};
static void *const *api;
#define API(function, ...) ((void *(*)(__VA_ARGS__))api[function])
#define TRY(call) do { void *error = (call); if (error) return error; } while (0)

typedef struct {
  size_t rank, size;
  int64_t shape[MOST_AXES];
  float *data;
} Tensor;

static void *refuse(const char *message) { return API(CreateStatus, int, const char *)(INVALID_ARGUMENT, message); }

static void *read_input(void *context, size_t index, Tensor *tensor) {
  void *value, *info;
  TRY(API(KernelContext_GetInput, void *, size_t, void **)(context, index, &value));
  TRY(API(GetTensorTypeAndShape, void *, void **)(value, &info));
  void *error = API(GetDimensionsCount, void *, size_t *)(info, &tensor->rank);
  if (!error && tensor->rank > MOST_AXES) error = refuse("too many axes");
  if (!error) error = API(GetDimensions, void *, int64_t *, size_t)(info, tensor->shape, tensor->rank);
  API(ReleaseTensorTypeAndShapeInfo, void *)(info);
  if (error) return error;
  tensor->size = 1;
  for (size_t axis = 0; axis < tensor->rank; axis++) tensor->size *= tensor->shape[axis];
  return API(GetTensorMutableData, void *, float **)(value, &tensor->data);
}

static void *create_kernel(const void *op, const void *table, void *info, void **kernel) {
  float *scale = *kernel = malloc(sizeof *scale);
  void *absent = API(KernelInfoGetAttribute_float, void *, const char *, float *)(info, "scale", scale);
  if (absent) {
    API(ReleaseStatus, void *)(absent);
    *scale = 1;
  }
  return NULL;
}

static void *compute(void *kernel, void *context) {
  Tensor x, b;
  TRY(read_input(context, 0, &x));
  TRY(read_input(context, 1, &b));
  if (x.rank < 1) return refuse("X must have an axis");
  int64_t width = x.shape[x.rank - 1];
#ifndef UNCHECKED
  if (b.rank != 1 || b.shape[0] != width) return refuse("B must be as long as the last axis of X");
#endif
  void *output;
  float *y, scale = *(float *)kernel;
  TRY(API(KernelContext_GetOutput, void *, size_t, int64_t *, size_t, void **)(context, 0, x.shape, x.rank, &output));
  TRY(API(GetTensorMutableData, void *, float **)(output, &y));
  for (size_t at = 0; at < x.size; at++) y[at] = scale * x.data[at] + b.data[at % width];
  return NULL;
}

static const char *name(const void *op) { return "ScaledBias"; }
static const char *on_cpu(const void *op) { return NULL; }
static int is_float(const void *op, size_t index) { return FLOAT_TENSOR; }
static int is_required(const void *op, size_t index) { return 0; }
static int in_default_memory(const void *op, size_t index) { return 0; }
static size_t one(const void *op) { return 1; }
static size_t two(const void *op) { return 2; }

static const struct {
  uint32_t version;
  void *CreateKernel, *GetName, *GetExecutionProviderType, *GetInputType, *GetInputTypeCount, *GetOutputType,
      *GetOutputTypeCount, *KernelCompute, *KernelDestroy, *GetInputCharacteristic, *GetOutputCharacteristic,
      *GetInputMemoryType, *about_variadics[4], *CreateKernelV2, *KernelComputeV2, *of_later_versions[8];
} scaled_bias = {
    .version = API_VERSION,
    .GetName = name,
    .GetExecutionProviderType = on_cpu,
    .GetInputType = is_float,
    .GetInputTypeCount = two,
    .GetOutputType = is_float,
    .GetOutputTypeCount = one,
    .KernelDestroy = free,
    .GetInputCharacteristic = is_required,
    .GetOutputCharacteristic = is_required,
    .GetInputMemoryType = in_default_memory,
    .CreateKernelV2 = create_kernel,
    .KernelComputeV2 = compute,
};

typedef struct {
  void *const *(*GetApi)(uint32_t version);
} ApiBase;

void *RegisterCustomOps(void *options, const ApiBase *base) {
  api = base->GetApi(API_VERSION);
  void *domain;
  TRY(API(CreateCustomOpDomain, const char *, void **)("com.example", &domain));
  TRY(API(CustomOpDomain_Add, void *, const void *)(domain, &scaled_bias));
  return API(AddCustomOpDomain, void *, void *)(options, domain);
}
