#include "c_api/bridge.h"

using namespace quantjit;
using namespace quantjit::c_api;

qj_status qj_cuda_device_count(size_t* count, qj_error* error) {
  return call(error, [&] {
    deref(count, "count") = 0;
    *count = unwrap(cuda_devices()).size();
  });
}

qj_status qj_device_status_create(qj_device device, qj_device_status** status, qj_error* error) {
  return create(status, error, [&] { return DeviceStatus::create(to_cpp(device)); });
}

qj_status qj_device_status_collect(const qj_device_status* status, void* stream, qj_error* error) {
  return call(error, [&] { return value_of(status).collect(static_cast<CudaStream>(stream)); });
}

void qj_device_status_free(qj_device_status* status) { delete status; }
