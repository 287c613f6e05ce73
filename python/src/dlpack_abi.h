// The parts of DLPack 1.x that nanobind does not declare. test/abi checks them against dlpack.h.
#pragma once

#include <array>
#include <cstdint>

#include <quantjit/device.h>

namespace quantjit::python::dlpack_abi {

template <class Tensor>
struct ManagedTensor {
  std::array<std::uint32_t, 2> version;
  void* context;
  void (*release)(ManagedTensor*);
  std::uint64_t flags;
  Tensor tensor;
};
constexpr std::uint64_t kReadOnlyFlag = 1;

template <class Managed>
struct ExchangeApi {
  std::array<std::uint32_t, 2> version;
  void* older_api;
  void* allocate;
  int (*export_tensor)(void* object, Managed** result);
  void* import_tensor;
  void* view_tensor;
  int (*current_stream)(std::int32_t device_type, std::int32_t index, CudaStream* stream);
};

}  // namespace quantjit::python::dlpack_abi
