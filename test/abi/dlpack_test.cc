// The declarations in python/src/dlpack_abi.h against DLPack's own header, as PyTorch ships it.
#include <ATen/dlpack.h>

#include "dlpack_abi.h"

namespace quantjit::python::dlpack_abi {

using Managed = ManagedTensor<DLTensor>;
using Api = ExchangeApi<Managed>;

static_assert(sizeof(Managed) == sizeof(DLManagedTensorVersioned));
static_assert(offsetof(Managed, release) == offsetof(DLManagedTensorVersioned, deleter));
static_assert(offsetof(Managed, flags) == offsetof(DLManagedTensorVersioned, flags));
static_assert(offsetof(Managed, tensor) == offsetof(DLManagedTensorVersioned, dl_tensor));
static_assert(kReadOnlyFlag == DLPACK_FLAG_BITMASK_READ_ONLY);
static_assert(offsetof(Api, older_api) == offsetof(DLPackExchangeAPI, header.prev_api));
static_assert(offsetof(Api, export_tensor) ==
              offsetof(DLPackExchangeAPI, managed_tensor_from_py_object_no_sync));
static_assert(offsetof(Api, current_stream) == offsetof(DLPackExchangeAPI, current_work_stream));

}  // namespace quantjit::python::dlpack_abi
