#include "place.h"

#include <nanobind/ndarray.h>

#include "bindings.h"
#include "cuda/access.h"

namespace quantjit::python {
namespace {

/// A function of quantjit._cuda. It is looked up once, which costs more than calling it. The import
/// may release the GIL, so it cannot be a static's initializer.
template <const char* const* kName, class... Arguments>
nb::object call_cuda_helper(const Arguments&... arguments) {
  static PyObject* function = nullptr;
  return surviving_exit([&] {
    if (function == nullptr)
      function = nb::object(nb::module_::import_("quantjit._cuda").attr(*kName)).release().ptr();
    return nb::handle(function)(arguments...);
  });
}
constexpr const char* kStreamOf = "stream_of";
constexpr const char* kEnteredCollector = "entered_collector";
constexpr const char* kEmpty = "empty";
constexpr const char* kScratch = "Scratch";
constexpr const char* kProgression = "progression";

nb::dlpack::dtype dlpack_type(Element element) {
  using Code = nb::dlpack::dtype_code;
  constexpr std::array<std::pair<Code, std::uint8_t>, 9> kTypes = {{{Code::Float, 32},
                                                                    {Code::Float, 16},
                                                                    {Code::Bfloat, 16},
                                                                    {Code::Float, 64},
                                                                    {Code::Int, 32},
                                                                    {Code::Int, 64},
                                                                    {Code::Int, 8},
                                                                    {Code::UInt, 8},
                                                                    {Code::Bool, 8}}};
  require(element != Element::other, "a GPU takes no arrays of this type");
  const auto [code, bits] = kTypes[static_cast<std::size_t>(element)];
  return {static_cast<std::uint8_t>(code), bits, 1};
}

std::size_t bytes_of(std::span<const std::size_t> shape, Element element) {
  std::size_t bytes = dlpack_type(element).bits / 8;
  for (const std::size_t size : shape) bytes = checked_product(bytes, size, "the array");
  return bytes;
}

/// A new array with nothing but the DLPack protocol. It is a copy of `values` unless that is null.
nb::object dlpack_array(Device device, std::span<const std::size_t> shape, Element element,
                        const void* values = nullptr) {
  const cuda::Gpu& gpu = cuda::Gpu::at(device.index);
  const std::size_t bytes = bytes_of(shape, element);
  const cuda::Memory memory = cuda::allocate(gpu, bytes);
  if (values != nullptr) cuda::copy_bytes(gpu, memory.get(), values, bytes);
  const nb::capsule owner(new cuda::Memory(memory),
                          [](void* held) noexcept { delete static_cast<cuda::Memory*>(held); });
  return nb::cast(nb::ndarray<nb::array_api>(memory.get(), shape.size(), shape.data(), owner,
                                             nullptr, dlpack_type(element), nb::device::cuda::value,
                                             device.index));
}

nb::object upload(nb::handle value, const nb::kwargs& keywords) {
  const Array array = Array::in_place(value, "the array");
  return dlpack_array(device_from(keywords), array.shape(), array.element(),
                      array.span<char>().data());
}

nb::object download(nb::handle value, const nb::kwargs& keywords) {
  const Device device = device_from(keywords);
  const Array array = Array::in_place(value, "the array", Rows::adjacent, device);
  const std::size_t bytes = bytes_of(array.shape(), array.element());
  const Array copy = Array::output(nb::none(), array.shape(), array.element());
  cuda::copy_bytes(cuda::Gpu::at(device.index), copy.span<char>().data(), array.span<char>().data(),
                   bytes);
  return copy.object();
}

}  // namespace

Place::Place(Device device, nb::handle first_input) : device_(device) {
  if (device.is_cpu()) return;
  const nb::object stream = call_cuda_helper<&kStreamOf>(first_input);
  if (stream.is_none()) return;
  torch_tensor_ = first_input;
  stream_ = static_cast<CudaStream>(PyLong_AsVoidPtr(stream.ptr()));
}

Array Place::output(nb::handle given, std::span<const std::size_t> shape, Element element,
                    const char* name, Rows rows) const {
  if (device_.is_cpu() || !given.is_none())
    return Array::output(given, shape, element, name, rows, {device_, stream_});
  if (!torch_tensor_)
    return Array::in_place(dlpack_array(device_, shape, element), name, rows, device_);
  const nb::tuple made(call_cuda_helper<&kEmpty>(torch_tensor_, Shape(shape.begin(), shape.end()),
                                                 static_cast<int>(element)));
  return Array::fresh(made[0], PyLong_AsVoidPtr(made[1].ptr()), product_of(shape), element);
}

Array Place::scratch(std::size_t bytes) const {
  if (device_.is_cpu()) return {};
  if (!torch_tensor_) return output(nb::none(), {&bytes, 1}, Element::uint8);
  const nb::object lease =
      call_cuda_helper<&kScratch>(torch_tensor_, bytes, reinterpret_cast<std::uintptr_t>(stream_));
  return Array::fresh(lease, PyLong_AsVoidPtr(lease.attr("address").ptr()), bytes, Element::uint8);
}

Array Place::progression(std::size_t count, std::int64_t first, std::int64_t step) const {
  if (torch_tensor_)
    return input(call_cuda_helper<&kProgression>(torch_tensor_, count, first, step), Role::indices,
                 "offsets");
  Array numbers = Array::output(nb::none(), {&count, 1}, Element::int64);
  for (std::int64_t& number : numbers.span<std::int64_t>())
    number = std::exchange(first, first + step);
  if (device_.is_cpu()) return numbers;
  return input(dlpack_array(device_, {&count, 1}, Element::int64, numbers.span<char>().data()),
               Role::indices, "offsets");
}

nb::object Place::result(const Array& out) const {
  if (!device_.is_cpu() && !torch_tensor_) {
    const GilRelease release;
    cuda::await_stream(cuda::Gpu::at(device_.index), stream_);
  }
  return out.source();
}

nb::object entered_collector() { return call_cuda_helper<&kEnteredCollector>(); }

Device device_from(const nb::dict& keywords) {
  DotInteractionOptions holder;
  fill_options(keywords, holder);
  validate(holder.device);
  return holder.device;
}

void bind_devices(nb::module_& module) {
  module.def("upload", &upload);
  module.def("download", &download);
  module.def("cuda_devices", [] {
    nb::list gpus;
    for (const GpuInfo& gpu : unlocked(cuda_devices))
      gpus.append(nb::make_tuple(gpu.name, gpu.compute_capability, gpu.memory_bytes));
    return gpus;
  });
}

}  // namespace quantjit::python
