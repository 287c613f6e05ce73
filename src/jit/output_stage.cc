#include "jit/output_stage.h"

#include <cmath>

#include "checks.h"
#include "ref/floats.h"

namespace quantjit::jit {

void store_output(Emitter& e, Mem out, std::span<const Vec> values, const OutputFormat& format,
                  std::size_t count) {
  const auto with_constant = [&](float value, auto step) {
    const Emitter::Scope scope(e);
    const Vec constant = e.constant(value);
    for (const Vec vector : values) step(vector, constant);
  };
  if (format.scale_log2 != 0) {
    with_constant(std::ldexp(1.0F, format.scale_log2), [&](Vec v, Vec by) { e.mul(v, v, by); });
  }
  if (format.overflow == Overflow::saturate) {
    with_constant(-ref::kFloat16Max, [&](Vec v, Vec bound) { e.at_least(v, bound); });
    with_constant(ref::kFloat16Max, [&](Vec v, Vec bound) { e.at_most(v, bound); });
  }
  for (std::size_t first = 0; first < count; first += e.lanes()) {
    e.store(out + first * size_of(format.type), values[first / e.lanes()], format.type,
            std::min(e.lanes(), count - first));
  }
}

std::string output_name(const OutputFormat& format) {
  return concat(type_name(format.type),
                format.scale_log2 != 0 ? concat("-exp", format.scale_log2) : "",
                format.overflow == Overflow::saturate ? "-saturate" : "");
}

}  // namespace quantjit::jit
