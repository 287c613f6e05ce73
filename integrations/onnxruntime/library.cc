// Registers the operators with ONNX Runtime, and keeps exceptions from reaching it.
#include "kernels.h"

namespace quantjit::onnx {
namespace {

/// ONNX Runtime hands the pointer to the first member back to each of its functions.
struct Registration {
  abi::CustomOp functions;
  const Operator* op;
};

const Operator& operator_of(const abi::CustomOp* functions) {
  return *reinterpret_cast<const Registration*>(functions)->op;
}

template <class Body>
abi::Status* reporting(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return invoke_api(abi::kCreateStatus, abi::ErrorCode::invalid_argument, error.what());
  } catch (const std::exception& error) {
    return invoke_api(abi::kCreateStatus, abi::ErrorCode::fail, error.what());
  }
}

abi::Status* create_kernel(const abi::CustomOp* op, abi::Api* /*api*/, const abi::KernelInfo* info,
                           void** kernel) {
  return reporting([&] { *kernel = operator_of(op).make(Node(info)).release(); });
}

abi::Status* run_kernel(void* kernel, abi::KernelContext* context) {
  return reporting([&] {
    Call call(context);
    static_cast<const Kernel*>(kernel)->run(call);
  });
}

abi::CustomOp custom_op_functions() {
  using Op = const abi::CustomOp*;
  const auto one = [](Op) { return 1; };
  return {.version = abi::kVersion,
          .unused_create = nullptr,
          .name = [](Op op) { return operator_of(op).name; },
          .provider = [](Op) -> const char* { return nullptr; },
          .input_type = [](Op op, std::size_t i) { return operator_of(op).inputs[i]; },
          .input_count = [](Op op) { return operator_of(op).inputs.size(); },
          .output_type = [](Op op, std::size_t i) { return operator_of(op).outputs[i]; },
          .output_count = [](Op op) { return operator_of(op).outputs.size(); },
          .unused_compute = nullptr,
          .destroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); },
          .input_presence =
              [](Op op, std::size_t i) {
                return i < operator_of(op).required_inputs ? abi::Presence::required
                                                           : operator_of(op).other_inputs;
              },
          .output_presence = [](Op, std::size_t) { return abi::Presence::required; },
          .input_memory = [](Op, std::size_t) { return 0; },
          .least_variadic_inputs = one,
          .variadic_inputs_agree = [](Op) { return 0; },
          .least_variadic_outputs = one,
          .variadic_outputs_agree = one,
          .create = create_kernel,
          .compute = run_kernel,
          .unused_infer_shape = nullptr,
          .first_opset = one,
          .last_opset = one};
}

/// Sessions may outlive any static object, so the domain is made once and never freed.
abi::Domain* make_domain() {
  abi::Domain* domain = nullptr;
  must(invoke_api(abi::kCreateCustomOpDomain, "ai.quantjit", &domain));
  for (const Operator& op : operators())
    must(invoke_api(abi::kCustomOpDomainAdd, domain,
                    &(new Registration{custom_op_functions(), &op})->functions));
  return domain;
}

}  // namespace
}  // namespace quantjit::onnx

// NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime looks for this name
extern "C" [[gnu::visibility("default")]] quantjit::onnx::abi::Status* RegisterCustomOps(
    quantjit::onnx::abi::SessionOptions* options, const quantjit::onnx::abi::ApiBase* base) {
  using namespace quantjit::onnx;
  abi::Api* recent = base->get_api(abi::kVersion);
  api = recent != nullptr ? recent : base->get_api(1);
  return reporting([&] {
    require(recent != nullptr, "quantjit's operators need a newer ONNX Runtime");
    static abi::Domain* const domain = make_domain();
    must(invoke_api(abi::kAddCustomOpDomain, options, domain));
  });
}
