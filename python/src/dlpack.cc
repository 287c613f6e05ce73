#include "dlpack.h"

#include "cuda/access.h"
#include "dlpack_abi.h"
#include "gil.h"

namespace quantjit::python {
namespace {

namespace nb = nanobind;

using ManagedTensor = dlpack_abi::ManagedTensor<nb::dlpack::dltensor>;
using ExchangeApi = dlpack_abi::ExchangeApi<ManagedTensor>;
using dlpack_abi::kReadOnlyFlag;

/// Returns null if the object lacks the attribute. The name is a template argument so that its
/// Python string is made only once, since making it costs more than the look-up.
template <const char* const* kName>
nb::object find_attribute(nb::handle object) {
  static PyObject* const name = PyUnicode_InternFromString(*kName);
  return nb::getattr(object, name, nb::handle());
}
constexpr const char* kExchangeName = "__dlpack_c_exchange_api__";
constexpr const char* kIsNegatedName = "is_neg";
constexpr const char* kStorageName = "untyped_storage";
constexpr const char* kOffsetName = "storage_offset";
constexpr const char* kSizeName = "nbytes";

/// The bytes from a tensor's first element to the end of its last. PyTorch has no negative strides.
std::size_t extent_of(const BorrowedTensor& tensor) {
  std::int64_t count = 1;
  std::int64_t last = 0;
  for (std::int32_t i = 0; i < tensor.dimensions; ++i) {
    count *= tensor.shape[i];
    if (tensor.strides != nullptr) last += (tensor.shape[i] - 1) * tensor.strides[i];
  }
  if (count == 0) return 0;
  return static_cast<std::size_t>(tensor.strides != nullptr ? last + 1 : count) *
         tensor.dtype.bits / 8;
}

/// PyTorch exports a tensor without asking whether its storage holds it. A wrapper subclass has no
/// storage, and FSDP shrinks storages to nothing, so the address would be only the offset.
void require_storage(nb::handle value, const BorrowedTensor& tensor) {
  const nb::object storage = find_attribute<&kStorageName>(value);
  const std::size_t extent = extent_of(tensor);
  if (!storage || extent == 0) return;
  const std::size_t start =
      nb::cast<std::size_t>(find_attribute<&kOffsetName>(value)()) * tensor.dtype.bits / 8;
  if (reinterpret_cast<std::uintptr_t>(tensor.data) == start ||
      start + extent > nb::cast<std::size_t>(find_attribute<&kSizeName>(storage())())) {
    throw nb::type_error("the tensor has no memory, or its storage is too small for it");
  }
}

void require_device(std::int32_t type, std::int32_t index, Device wanted) {
  const bool is_on_host = type == nb::device::cpu::value || type == nb::device::cuda_host::value;
  const bool is_on_gpu = type == nb::device::cuda::value || type == nb::device::cuda_managed::value;
  if (wanted.is_cpu() ? is_on_host : is_on_gpu && index == wanted.index) return;
  if (wanted.is_cpu()) throw nb::type_error("the tensor is not in the CPU's memory");
  throw nb::type_error(concat("the tensor is ",
                              is_on_gpu ? concat("on cuda:", index) : "not on a GPU",
                              ", but the plan runs on cuda:", wanted.index)
                           .c_str());
}

const ExchangeApi* exchange_api(nb::handle value) {
  const nb::object capsule = find_attribute<&kExchangeName>(value.type());
  if (!capsule || PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->version[0] == 1 ? api : nullptr;
}

/// The C interface does not order the producer's work before ours, so we must.
void await_producer(const ExchangeApi& api, Consumer device) {
  CudaStream theirs = nullptr;
  if (api.current_stream(nb::device::cuda::value, device.index, &theirs) != 0)
    throw nb::python_error();
  if (theirs == device.stream) return;
  const GilRelease release;
  cuda::await_stream(cuda::Gpu::at(device.index), theirs);
}

/// Given our stream, a producer makes it wait for the tensor. The protocol calls the default one 1.
nb::object ordered_capsule(nb::handle value, Consumer device) {
  const nb::tuple place(value.attr("__dlpack_device__")());
  require_device(nb::cast<std::int32_t>(place[0]), nb::cast<std::int32_t>(place[1]), device);
  const auto stream = reinterpret_cast<std::uintptr_t>(device.stream);
  return value.attr("__dlpack__")(nb::arg("stream") = stream == 0 ? 1 : stream);
}

/// Uses DLPack's C interface, which is some twenty times faster than PyTorch's `__dlpack__`, which
/// is written in Python.
BorrowedTensor borrow_by_exchange(const ExchangeApi& api, nb::handle value, Consumer device) {
  ManagedTensor* managed = nullptr;
  if (api.export_tensor(value.ptr(), &managed) != 0) {
    nb::python_error cause;
    nb::raise_from(cause, PyExc_TypeError, "the tensor is not a plain one in the CPU's memory");
  }
  nb::capsule owner(managed, [](void* address) noexcept {
    auto* done = static_cast<ManagedTensor*>(address);
    surviving_exit([done] {
      if (done->release != nullptr) done->release(done);
      return true;
    });
  });
  const nb::dlpack::dltensor& tensor = managed->tensor;
  require_device(tensor.device.device_type, tensor.device.device_id, device);
  if (!device.is_cpu()) await_producer(api, device);
  return {static_cast<char*>(tensor.data) + tensor.byte_offset,
          tensor.ndim,
          tensor.shape,
          tensor.strides,
          tensor.dtype,
          (managed->flags & kReadOnlyFlag) == 0,
          std::move(owner)};
}

template <class... Access>
std::optional<BorrowedTensor> borrow_by_protocol(nb::handle value, Device device) {
  using Tensor = nb::ndarray<Access...>;
  Tensor tensor;
  if (!nb::try_cast(value, tensor, false)) return {};
  require_device(tensor.device_type(), tensor.device_id(), device);
  return BorrowedTensor{const_cast<void*>(static_cast<const void*>(tensor.data())),
                        static_cast<std::int32_t>(tensor.ndim()),
                        tensor.shape_ptr(),
                        tensor.stride_ptr(),
                        tensor.dtype(),
                        !Tensor::ReadOnly,
                        nb::capsule(new Tensor(tensor), [](void* address) noexcept {
                          delete static_cast<Tensor*>(address);
                        })};
}

}  // namespace

std::optional<BorrowedTensor> borrow_dlpack(nb::handle value, Consumer device) {
  const ExchangeApi* api = exchange_api(value);
  if (api == nullptr && !nb::hasattr(value, "__dlpack__")) return {};
  // PyTorch can negate a tensor lazily, by setting a flag and leaving its memory as it is. DLPack
  // has no such flag, so we would read the values with the wrong sign.
  if (const nb::object is_negated = find_attribute<&kIsNegatedName>(value);
      is_negated && is_negated().is(Py_True)) {
    throw nb::value_error("the tensor is a negated view; call resolve_neg() on it");
  }
  const bool takes_stream = api == nullptr && !device.is_cpu();
  const nb::object source = takes_stream ? ordered_capsule(value, device) : nb::borrow(value);
  std::optional<BorrowedTensor> tensor = api != nullptr ? borrow_by_exchange(*api, value, device)
                                                        : borrow_by_protocol<>(source, device);
  if (!tensor) tensor = borrow_by_protocol<nb::ro>(source, device);
  if (!tensor) throw nb::type_error("the tensor could not be exported through DLPack");
  require_storage(value, *tensor);
  return tensor;
}

}  // namespace quantjit::python
