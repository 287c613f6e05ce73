// The declarations in integrations/onnxruntime/abi.h against ONNX Runtime's own header.
#include "abi.h"

#include <onnxruntime_c_api.h>

namespace quantjit::onnx::abi {

template <class Signature>
constexpr bool is_at(Slot<Signature> slot, std::size_t offset) {
  return slot.index * sizeof(Api) == offset;
}

static_assert(is_at(kCreateStatus, offsetof(OrtApi, CreateStatus)));
static_assert(is_at(kGetErrorMessage, offsetof(OrtApi, GetErrorMessage)));
static_assert(is_at(kCreateCustomOpDomain, offsetof(OrtApi, CreateCustomOpDomain)));
static_assert(is_at(kCustomOpDomainAdd, offsetof(OrtApi, CustomOpDomain_Add)));
static_assert(is_at(kAddCustomOpDomain, offsetof(OrtApi, AddCustomOpDomain)));
static_assert(is_at(kGetTensorMutableData, offsetof(OrtApi, GetTensorMutableData)));
static_assert(is_at(kFillStringTensor, offsetof(OrtApi, FillStringTensor)));
static_assert(is_at(kGetTensorElementType, offsetof(OrtApi, GetTensorElementType)));
static_assert(is_at(kGetDimensionsCount, offsetof(OrtApi, GetDimensionsCount)));
static_assert(is_at(kGetDimensions, offsetof(OrtApi, GetDimensions)));
static_assert(is_at(kGetTensorTypeAndShape, offsetof(OrtApi, GetTensorTypeAndShape)));
static_assert(is_at(kGetIntegerAttribute, offsetof(OrtApi, KernelInfoGetAttribute_int64)));
static_assert(is_at(kGetStringAttribute, offsetof(OrtApi, KernelInfoGetAttribute_string)));
static_assert(is_at(kGetInputCount, offsetof(OrtApi, KernelContext_GetInputCount)));
static_assert(is_at(kGetInput, offsetof(OrtApi, KernelContext_GetInput)));
static_assert(is_at(kGetOutput, offsetof(OrtApi, KernelContext_GetOutput)));
static_assert(is_at(kReleaseStatus, offsetof(OrtApi, ReleaseStatus)));
static_assert(is_at(kReleaseTensorTypeAndShapeInfo,
                    offsetof(OrtApi, ReleaseTensorTypeAndShapeInfo)));
static_assert(is_at(kGetIntegersAttribute, offsetof(OrtApi, KernelInfoGetAttributeArray_int64)));
static_assert(is_at(kGetConstantInput, offsetof(OrtApi, KernelInfoGetConstantInput_tensor)));
static_assert(is_at(kParallelFor, offsetof(OrtApi, KernelContext_ParallelFor)));

static_assert(offsetof(CustomOp, name) == offsetof(OrtCustomOp, GetName));
static_assert(offsetof(CustomOp, input_type) == offsetof(OrtCustomOp, GetInputType));
static_assert(offsetof(CustomOp, output_count) == offsetof(OrtCustomOp, GetOutputTypeCount));
static_assert(offsetof(CustomOp, destroy) == offsetof(OrtCustomOp, KernelDestroy));
static_assert(offsetof(CustomOp, input_presence) == offsetof(OrtCustomOp, GetInputCharacteristic));
static_assert(offsetof(CustomOp, create) == offsetof(OrtCustomOp, CreateKernelV2));
static_assert(offsetof(CustomOp, compute) == offsetof(OrtCustomOp, KernelComputeV2));
static_assert(offsetof(CustomOp, last_opset) == offsetof(OrtCustomOp, GetEndVersion));

static_assert(static_cast<int>(Element::float32) == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
static_assert(static_cast<int>(Element::uint8) == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
static_assert(static_cast<int>(Element::int32) == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32);
static_assert(static_cast<int>(Element::int64) == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
static_assert(static_cast<int>(Element::string) == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
static_assert(static_cast<int>(Presence::optional) == INPUT_OUTPUT_OPTIONAL);
static_assert(static_cast<int>(Presence::variadic) == INPUT_OUTPUT_VARIADIC);
static_assert(static_cast<int>(ErrorCode::invalid_argument) == ORT_INVALID_ARGUMENT);

}  // namespace quantjit::onnx::abi

int main() { return OrtGetApiBase()->GetApi(quantjit::onnx::abi::kVersion) != nullptr ? 0 : 1; }
