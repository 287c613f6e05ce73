#include "jit/output_stage.h"

#include <algorithm>
#include <cmath>

#include "ref/floats.h"

namespace quantjit::jit {

void activate(Emitter& e, std::span<const Vec> values, const Activation& activation) {
  const auto clamp = [&](float limit, void (Emitter::*apply)(Vec, Vec)) {
    const Emitter::Scope scope(e);
    const Vec bound = e.constant(limit);
    for (const Vec value : values) (e.*apply)(value, bound);
  };
  if (activation.min != Activation{}.min) clamp(activation.min, &Emitter::at_least);
  if (activation.max != Activation{}.max) clamp(activation.max, &Emitter::at_most);
}

void store_output(Emitter& e, Mem out, std::span<const Vec> values, const OutputFormat& format,
                  std::size_t count) {
  if (format.scale_log2 != 0) {
    const Emitter::Scope scope(e);
    const Vec factor = e.constant(std::ldexp(1.0F, format.scale_log2));
    for (const Vec value : values) e.mul(value, value, factor);
  }
  if (format.overflow == Overflow::saturate) {
    activate(e, values, {-ref::kFloat16Max, ref::kFloat16Max});
  }
  for (std::size_t first = 0; first < count; first += e.lanes()) {
    e.store(out + first * size_of(format.type), values[first / e.lanes()], format.type,
            std::min(e.lanes(), count - first));
  }
}

}  // namespace quantjit::jit
