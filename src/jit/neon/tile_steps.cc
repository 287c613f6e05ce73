// Matrix products on NEON: each row's inputs stay in a register, and are multiplied by lane.
#include "jit/neon/neon_emitter.h"

namespace quantjit::jit {

void NeonEmitter::add_outer_products(const Tile& sums, std::span<const Mem> inputs, Mem weights,
                                     FloatType weight_type, std::size_t depth) {
  const Scope scope(*this);
  const std::vector<Vec> rows = vecs(sums.rows());
  const std::vector<Vec> columns = vecs(2);  // In turns, so that a load need not wait.
  for (std::size_t row = 0; row < rows.size(); ++row) {
    load(rows[row], inputs[row], FloatType::float32, depth);
  }
  for (std::size_t i = 0; i < depth * sums.vectors; ++i) {
    load(columns[i % 2], weights + i * lanes() * size_of(weight_type), weight_type, lanes());
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const Vec sum = sums.row(row)[i % sums.vectors];
      fma(sum, columns[i % 2], Vec{rows[row].id, i / sums.vectors}, sum);
    }
  }
}

struct NeonEmitter::DotWeights {
  Mem first;
  std::size_t columns;
  unsigned bits;
  Vec high_halves;  ///< The mask for them.
};

void NeonEmitter::load_dot_weights(Vec dst, const DotWeights& weights, std::size_t step,
                                   std::size_t offset, std::size_t bytes) {
  const std::size_t depth = isa_ == Isa::neon ? 1 : isa_ == Isa::neon_dot ? 4 : 8;
  load_bytes(dst, weights.first + step * weights.bits / 8 * weights.columns * depth + offset,
             bytes);
  if (weights.bits == 8) return;
  step % 2 == 0 ? as_.shl(b16(dst), b16(dst), 4)
                : as_.and_(b16(dst), b16(dst), b16(weights.high_halves));
}

void NeonEmitter::add_widening_products(const Tile& sums, Mem codes, std::size_t row_stride,
                                        const DotWeights& weights) {
  while (free_vecs() > 16) vec();  // A 16-bit multiplier by lane must be in v0 to v15.
  const std::vector<Vec> rows = vecs(sums.rows());
  const Vec column = vec();
  for (unsigned k = 0; k < kDotStep; ++k) {
    for (std::size_t row = 0; row < rows.size() && k % 8 == 0; ++row) {
      load_bytes(rows[row], codes + row * row_stride + 2 * k, 16);
    }
    for (std::size_t i = 0; i < sums.vectors; ++i) {
      if (i % 2 == 0) {
        load_dot_weights(column, weights, k, 4 * i, i + 1 < sums.vectors ? 8 : 4);
        as_.sshll(v(column).h8(), v(column).b8(), 0);
      }
      for (std::size_t row = 0; row < rows.size(); ++row) {
        const a64::VecV input = v(rows[row]).h(k % 8);
        i % 2 == 0 ? as_.smlal(s4(sums.row(row)[i]), v(column).h4(), input)
                   : as_.smlal2(s4(sums.row(row)[i]), v(column).h8(), input);
      }
    }
  }
}

void NeonEmitter::add_lane_dot_products(const Tile& sums, Mem codes, std::size_t row_stride,
                                        const DotWeights& weights) {
  const std::vector<Vec> rows = vecs(sums.rows());
  const Vec column = vec();
  for (std::size_t row = 0; row < rows.size(); ++row) {
    load_bytes(rows[row], codes + row * row_stride, kDotStep);
  }
  for (unsigned step = 0; step < kDotStep / 4; ++step) {
    for (std::size_t i = 0; i < sums.vectors; ++i) {
      load_dot_weights(column, weights, step, 16 * i, 16);
      for (std::size_t row = 0; row < rows.size(); ++row) {
        as_.sdot(s4(sums.row(row)[i]), b16(column), v(rows[row]).b4(step));
      }
    }
  }
}

// usmmla sums a block of two rows by two columns. A pair of rows' registers for four columns hold
// the blocks for the first two and for the last two.
void NeonEmitter::add_matrix_products(const Tile& sums, Mem codes, std::size_t row_stride,
                                      const DotWeights& weights) {
  const std::vector<Vec> pairs = vecs(sums.rows() / 2);
  const std::vector<Vec> columns = vecs(2);
  for (std::size_t step = 0; step < kDotStep / 8; ++step) {
    for (std::size_t pair = 0; pair < pairs.size(); ++pair) {
      load_bytes(pairs[pair], codes + 2 * pair * row_stride + 16 * step, 16);
    }
    for (std::size_t i = 0; i < 2 * sums.vectors; ++i) {
      load_dot_weights(columns[i % 2], weights, step, 16 * i, 16);
      for (std::size_t pair = 0; pair < pairs.size(); ++pair) {
        as_.usmmla(s4(sums.row(2 * pair + i % 2)[i / 2]), b16(pairs[pair]), b16(columns[i % 2]));
      }
    }
  }
}

void NeonEmitter::add_dot_products(const Tile& sums, Mem codes, std::size_t row_stride, Mem weights,
                                   unsigned bits) {
  const Scope scope(*this);
  const DotWeights source{weights, sums.vectors * lanes(), bits,
                          bits == 4 ? byte_constants([](unsigned /*i*/) { return 0xf0; }) : Vec{}};
  if (isa_ == Isa::neon_i8mm) return add_matrix_products(sums, codes, row_stride, source);
  if (isa_ == Isa::neon_dot) return add_lane_dot_products(sums, codes, row_stride, source);
  add_widening_products(sums, codes, row_stride, source);
}

void NeonEmitter::reorder_dot_sums(const Tile& sums) {
  if (isa_ != Isa::neon_i8mm) return;
  const Scope scope(*this);
  const Vec spare = vec();
  for (std::size_t row = 0; row < sums.rows(); row += 2) {
    for (std::size_t i = 0; i < sums.vectors; ++i) {
      const Vec upper = sums.row(row)[i];
      const Vec lower = sums.row(row + 1)[i];
      copy(spare, upper);
      as_.zip1(v(upper).d2(), v(spare).d2(), v(lower).d2());
      as_.zip2(v(lower).d2(), v(spare).d2(), v(lower).d2());
    }
  }
}

void NeonEmitter::store_activations(Mem mem, std::span<const Vec> values) {
  const Scope scope(*this);
  const Vec bytes = pack_bytes(values);
  const Vec other = byte_constants([&](unsigned /*i*/) { return isa_ == Isa::neon ? 0 : 0x80; });
  if (isa_ == Isa::neon_dot) {  // sdot takes both sides signed.
    as_.eor(b16(bytes), b16(bytes), b16(other));
    store_bytes(mem, bytes, 16);
  } else if (isa_ == Isa::neon_i8mm) {
    store_bytes(mem, bytes, 8);
    as_.st1(v(bytes).d(1), bare(mem + 16));
  } else {
    const Vec words = vec();
    as_.zip1(b16(words), b16(bytes), b16(other));
    store_bytes(mem, words, 16);
    as_.zip2(b16(words), b16(bytes), b16(other));
    store_bytes(mem + 16, words, 16);
  }
}

}  // namespace quantjit::jit
