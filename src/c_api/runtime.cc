#include "c_api/bridge.h"

namespace quantjit::c_api {

template <auto kEnumerator, int kConstant>
constexpr bool kSame = static_cast<int>(kEnumerator) == kConstant;
static_assert(kSame<StatusCode::bad_file, QJ_BAD_FILE> &&
              kSame<Isa::neon_i8mm, QJ_ISA_NEON_I8MM - 1> &&
              kSame<FloatType::bfloat16, QJ_BFLOAT16> &&
              kSame<RowFormat::float32, QJ_ROWS_FLOAT32> && kSame<Pooling::none, QJ_POOL_NONE> &&
              kSame<OffsetFormat::lengths, QJ_OFFSETS_LENGTHS> &&
              kSame<WeightType::float32, QJ_LINEAR_FLOAT32> &&
              kSame<EntryKind::batch_norm, QJ_ENTRY_BATCH_NORM>);

qj_status report(const Status& status, qj_error* error) {
  if (!status.ok() && error != nullptr) {
    error->message[status.message().copy(error->message, sizeof(error->message) - 1)] = '\0';
  }
  return static_cast<qj_status>(status.code());
}

Activation to_cpp(qj_activation activation) {
  require_within(activation.kind, Between<int>{0, QJ_ACTIVATION_CLAMP}, "the activation's kind");
  if (activation.kind == QJ_ACTIVATION_CLAMP) return {activation.min, activation.max};
  return activation.kind == QJ_ACTIVATION_RELU ? Activation::relu() : Activation{};
}

std::optional<Isa> isa_option(std::int32_t isa) {
  require_within(isa, Between<int>{QJ_ISA_DEFAULT, kIsaTable.size()}, "isa");
  return isa == QJ_ISA_DEFAULT ? std::nullopt : std::optional(Isa{isa - QJ_ISA_REFERENCE});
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
    if (reason != nullptr) *reason = choice.reason.data();  // Always a whole string literal.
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
