// The part of ONNX Runtime's C ABI that the operators use. ONNX Runtime only ever appends to it, so
// declaring it here spares every build its headers. test/abi checks this against them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace quantjit::onnx::abi {

/// That of ONNX Runtime 1.17, the first that lends its threads to custom operators.
constexpr std::uint32_t kVersion = 17;

struct Status;
struct SessionOptions;
struct Domain;
struct KernelInfo;
struct KernelContext;
struct Value;
struct TensorInfo;

enum class Element {
  any = 0,
  float32 = 1,
  uint8 = 2,
  int32 = 6,
  int64 = 7,
  string = 8,
  boolean = 9
};
enum class Presence { required, optional, variadic };
enum class ErrorCode { fail = 1, invalid_argument = 2 };

/// The API is a table of functions.
using Api = void (*const)();
struct ApiBase {
  Api* (*get_api)(std::uint32_t version);
};

struct CustomOp {
  std::uint32_t version;
  void* unused_create;
  const char* (*name)(const CustomOp*);
  const char* (*provider)(const CustomOp*);
  Element (*input_type)(const CustomOp*, std::size_t);
  std::size_t (*input_count)(const CustomOp*);
  Element (*output_type)(const CustomOp*, std::size_t);
  std::size_t (*output_count)(const CustomOp*);
  void* unused_compute;
  void (*destroy)(void* kernel);
  Presence (*input_presence)(const CustomOp*, std::size_t);
  Presence (*output_presence)(const CustomOp*, std::size_t);
  int (*input_memory)(const CustomOp*, std::size_t);
  int (*least_variadic_inputs)(const CustomOp*);
  int (*variadic_inputs_agree)(const CustomOp*);
  int (*least_variadic_outputs)(const CustomOp*);
  int (*variadic_outputs_agree)(const CustomOp*);
  Status* (*create)(const CustomOp*, Api*, const KernelInfo*, void** kernel);
  Status* (*compute)(void* kernel, KernelContext*);
  void* unused_infer_shape;
  int (*first_opset)(const CustomOp*);
  int (*last_opset)(const CustomOp*);
};

/// A function's place in the table, and its type.
template <class Signature>
struct Slot {
  std::size_t index;
};

constexpr Slot<Status*(ErrorCode, const char*)> kCreateStatus{0};
constexpr Slot<const char*(const Status*)> kGetErrorMessage{2};
constexpr Slot<Status*(const char*, Domain**)> kCreateCustomOpDomain{26};
constexpr Slot<Status*(Domain*, const CustomOp*)> kCustomOpDomainAdd{27};
constexpr Slot<Status*(SessionOptions*, Domain*)> kAddCustomOpDomain{28};
constexpr Slot<Status*(const Value*, void**)> kGetTensorMutableData{51};
constexpr Slot<Status*(Value*, const char* const*, std::size_t)> kFillStringTensor{52};
constexpr Slot<Status*(const TensorInfo*, Element*)> kGetTensorElementType{60};
constexpr Slot<Status*(const TensorInfo*, std::size_t*)> kGetDimensionsCount{61};
constexpr Slot<Status*(const TensorInfo*, std::int64_t*, std::size_t)> kGetDimensions{62};
constexpr Slot<Status*(const Value*, TensorInfo**)> kGetTensorTypeAndShape{65};
constexpr Slot<Status*(const KernelInfo*, const char*, std::int64_t*)> kGetIntegerAttribute{86};
constexpr Slot<Status*(const KernelInfo*, const char*, char*, std::size_t*)> kGetStringAttribute{
    87};
constexpr Slot<Status*(const KernelContext*, std::size_t*)> kGetInputCount{88};
constexpr Slot<Status*(const KernelContext*, std::size_t, const Value**)> kGetInput{90};
constexpr Slot<Status*(KernelContext*, std::size_t, const std::int64_t*, std::size_t, Value**)>
    kGetOutput{91};
constexpr Slot<void(Status*)> kReleaseStatus{93};
constexpr Slot<void(TensorInfo*)> kReleaseTensorTypeAndShapeInfo{99};
constexpr Slot<Status*(const KernelInfo*, const char*, std::int64_t*, std::size_t*)>
    kGetIntegersAttribute{163};
constexpr Slot<Status*(const KernelInfo*, std::size_t, int*, const Value**)> kGetConstantInput{249};
constexpr Slot<Status*(const KernelContext*, void (*)(void*, std::size_t), std::size_t, std::size_t,
                       void*)>
    kParallelFor{274};

}  // namespace quantjit::onnx::abi
