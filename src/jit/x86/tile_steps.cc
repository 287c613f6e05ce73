// Matrix products on x86: the weights are loaded as vectors, and each input is broadcast to meet
// them.
#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {

void X86Emitter::add_outer_products(const Tile& sums, std::span<const Mem> inputs, Mem weights,
                                    FloatType weight_type, std::size_t depth) {
  const Scope scope(*this);
  const std::vector<Vec> columns = vecs(sums.vectors);
  const Vec input = vec();
  for (std::size_t k = 0; k < depth; ++k) {
    for (const Vec column : columns) {
      load(column, weights, weight_type, lanes());
      weights = weights + lanes() * size_of(weight_type);
    }
    for (std::size_t row = 0; row < sums.rows(); ++row) {
      broadcast(input, inputs[row] + k * sizeof(float), FloatType::float32);
      for (std::size_t i = 0; i < columns.size(); ++i) {
        fma(sums.row(row)[i], input, columns[i], sums.row(row)[i]);
      }
    }
  }
}

void X86Emitter::load_dot_weights(Vec dst, Mem mem, unsigned bits, bool high_half) {
  const x86::Vec weights = full(dst);
  if (has_vnni_) {
    bits == 4 && !high_half ? as_.vpslld(weights, native(mem, vector_bytes()), 4)
                            : as_.vmovups(weights, native(mem));
    if (bits == 4) as_.vandps(weights, weights, table(0xf0f0f0f0));
    return;
  }
  as_.vpmovsxbw(weights, native(mem));
  if (bits == 4 && high_half) {
    as_.vandps(weights, weights, table(0xfff0fff0));
  } else if (bits == 4) {
    as_.vpsllw(weights, weights, 12);
    as_.vpsraw(weights, weights, 8);
  }
}

void X86Emitter::load_dot_step(std::span<const Vec> columns, Mem weights, unsigned bits,
                               std::size_t step) {
  const std::size_t depth = has_vnni_ ? 4 : 2;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const std::size_t vector = step * bits / 8 * columns.size() + i;
    load_dot_weights(columns[i], weights + vector * lanes() * depth, bits, step % 2 == 1);
  }
}

void X86Emitter::add_dot_products(const Tile& sums, Mem codes, std::size_t row_stride, Mem weights,
                                  unsigned bits) {
  const Scope scope(*this);
  const std::vector<Vec> columns = vecs(sums.vectors);
  const Vec input = vec();
  const Vec product = vec();
  const std::size_t depth = has_vnni_ ? 4 : 2;
  for (std::size_t step = 0; step < kDotStep / depth; ++step) {
    load_dot_step(columns, weights, bits, step);
    for (std::size_t row = 0; row < sums.rows(); ++row) {
      as_.vpbroadcastd(full(input), native(codes + row * row_stride + 4 * step, 4));
      for (std::size_t i = 0; i < columns.size(); ++i) {
        const Vec sum = sums.row(row)[i];
        if (has_vnni_) {
          as_.vpdpbusd(full(sum), full(input), full(columns[i]));
        } else {
          as_.vpmaddwd(full(product), full(input), full(columns[i]));
          apply(VecOp::add_ints, sum, sum, product);
        }
      }
    }
  }
}

void X86Emitter::add_crossed_products(const Tile& sums, Mem codes, std::size_t row_stride,
                                      Mem weights, unsigned bits) {
  const Scope scope(*this);
  const std::array columns = {vecs(sums.vectors), vecs(sums.vectors)};
  const std::array factors = {vecs(sums.vectors), vecs(sums.vectors)};
  for (std::size_t step = 0; step < kDotStep / 2; step += 2) {
    for (const std::size_t side : {0U, 1U})
      load_dot_step(columns[side], weights, bits, step + side);
    for (std::size_t row = 0; row < sums.rows(); ++row) {
      for (const std::size_t side : {0U, 1U}) {
        const Vec input = factors[side].back();  // It is overwritten last.
        as_.vpbroadcastd(full(input), native(codes + row * row_stride + 4 * (step + side), 4));
        for (std::size_t i = 0; i < sums.vectors; ++i)
          as_.vpaddw(full(factors[side][i]), full(input), full(columns[1 - side][i]));
      }
      const std::vector<Vec>& products = factors[0];
      for (std::size_t i = 0; i < sums.vectors; ++i)
        as_.vpmaddwd(full(products[i]), full(factors[0][i]), full(factors[1][i]));
      for (std::size_t i = 0; i < sums.vectors; ++i)
        apply(VecOp::add_ints, sums.row(row)[i], sums.row(row)[i], products[i]);
    }
  }
}

void X86Emitter::subtract_cross_terms(Vec sum, Mem codes) {
  const Scope scope(*this);
  const Vec terms = vec();
  as_.vmovups(full(terms), native(codes));
  as_.vpsrlq(full(terms), full(terms), 32);
  as_.vpmaddwd(full(terms), full(terms), native(codes));
  apply(VecOp::sub_ints, sum, sum, terms);
}

void X86Emitter::store_activations(Mem mem, std::span<const Vec> values) {
  if (has_vnni_) return store_codes(mem, values, 8, values.size() * lanes());
  for (std::size_t i = 0; i < values.size(); ++i) {
    floats_to_ints(values[i], values[i]);
    as_.vpmaxsd(full(values[i]), full(values[i]), table(0U));
    as_.vpminsd(full(values[i]), full(values[i]), table(255));
    narrow(values[i], 4);
    store_bytes(mem + 2 * i * lanes(), values[i], 2 * lanes());
  }
}

}  // namespace quantjit::jit
