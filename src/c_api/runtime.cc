#include <cerrno>

#include "c_api/bridge.h"

namespace quantjit::c_api {

// Status codes are cast too. New ones are added at the end, so the last stands for all.
static_assert(static_cast<int>(StatusCode::bad_file) == QJ_BAD_FILE);

qj_status report(const Status& status, qj_error* error) {
  if (!status.ok() && error != nullptr) {
    error->message[status.message().copy(error->message, sizeof(error->message) - 1)] = '\0';
  }
  if (status.code() == StatusCode::io_error) errno = status.error_number();
  return static_cast<qj_status>(status.code());
}

}  // namespace quantjit::c_api

using namespace quantjit;
using namespace quantjit::c_api;

const char* qj_version() { return QUANTJIT_VERSION; }

// Raise it with any change to a digest in tools/selftest/recorded.inc.
int32_t qj_numerics_version() { return 1; }

const char* qj_isa_name(int32_t isa) {
  return isa > QJ_ISA_DEFAULT ? isa_name(Isa{isa - QJ_ISA_REFERENCE}).data() : "default";
}

int32_t qj_isa_is_available(int32_t isa) {
  const std::span<const Isa> isas = available_isas();
  return std::any_of(isas.begin(), isas.end(),
                     [&](Isa available) { return to_c(available) == isa; });
}

qj_status qj_default_isa(int32_t* isa, const char** reason, qj_error* error) {
  return call(error, [&] {
    const IsaChoice choice = unwrap(default_isa());
    deref(isa, "isa") = to_c(choice.isa);
    if (reason != nullptr)
      *reason = choice.reason.data();  // A string literal, so it ends with a null.
  });
}

const qj_executor* qj_default_pool() {
  static constexpr qj_executor kPool{
      [](void* /*context*/, size_t count, void (*task)(void*, size_t), void* task_context) {
        default_pool().parallel_for(count, {task, task_context});
      },
      nullptr};
  return &kPool;
}

qj_status qj_set_num_threads(size_t count, qj_error* error) {
  return report(set_num_threads(count), error);
}
