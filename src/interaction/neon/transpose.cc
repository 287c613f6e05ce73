#include "interaction/transpose.h"

#include "jit/neon/neon_emitter.h"

namespace quantjit::jit {

void load_transposed(Emitter& e, std::span<const Vec> values, std::span<const Mem> rows,
                     std::size_t count) {
  const Emitter::Scope scope(e);
  const auto interleave = [&as = as_neon(e).assembler()](std::span<const Vec> to,
                                                         std::span<const Vec> from) {
    for (const std::size_t i : {0U, 1U}) {
      as.zip1(NeonEmitter::s4(to[2 * i]), NeonEmitter::s4(from[i]), NeonEmitter::s4(from[i + 2]));
      as.zip2(NeonEmitter::s4(to[2 * i + 1]), NeonEmitter::s4(from[i]),
              NeonEmitter::s4(from[i + 2]));
    }
  };
  for (std::size_t i = 0; i < 4; ++i) e.load(values[i], rows[i], FloatType::float32, count);
  const std::vector<Vec> pairs = e.vecs(4);
  interleave(pairs, values);
  interleave(values, pairs);
}

}  // namespace quantjit::jit
