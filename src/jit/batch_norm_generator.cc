#include "jit/batch_norm_generator.h"

#include <bit>

#include "checks.h"
#include "cpu_facts.h"
#include "isa_choice.h"
#include "jit/output_stage.h"

namespace quantjit::jit {
namespace {

/// Keeps the shifts and sums of as many columns as fit in registers, and walks down the rows.
Code generate_deviations(Emitter& e, const ref::DeviationShape& shape) {
  using Args = ref::DeviationArgs;
  const std::size_t lanes = e.lanes() / 2;
  const std::size_t size = size_of(shape.type);
  const Gp top_row = e.gp(e.arg(offsetof(Args, in)));
  const std::array arrays = {e.gp(e.arg(offsetof(Args, shifts))), e.gp(e.arg(offsetof(Args, sums))),
                             e.gp(e.arg(offsetof(Args, squares)))};
  const Gp ahead = e.gp(e.arg(offsetof(Args, prefetch_offset)));
  const std::size_t tile_columns = e.free_vecs() / 4 * lanes;
  const Vec ones = e.vec();
  e.fill(ones, std::bit_cast<std::array<std::uint32_t, 2>>(1.0));
  e.for_pieces(shape.columns, tile_columns, [&](std::size_t columns) {
    const std::size_t vectors = ceil_div(columns, lanes);
    const std::array registers = {e.vecs(vectors), e.vecs(vectors), e.vecs(vectors)};
    const auto slot = [&](std::size_t array, std::size_t i) {
      return at(arrays[array]) + i * lanes * sizeof(double);
    };
    for (std::size_t i = 0; i < 3 * vectors; ++i)
      e.load(registers[i % 3][i / 3], slot(i % 3, i / 3), FloatType::float32, e.lanes());
    const Gp row = e.gp(top_row);
    const Gp left = e.gp(e.arg(offsetof(Args, rows)));
    e.hot_loop([&](Label top) {
      for (std::size_t i = 0; i < vectors; ++i) {
        e.add_deviations(registers[1][i], registers[2][i], registers[0][i], ones,
                         at(row) + i * lanes * size, shape.type,
                         std::min(lanes, columns - i * lanes));
      }
      for (std::size_t offset = 0; offset < columns * size; offset += kCacheLine)
        e.prefetch(at(row, ahead, 1) + offset);
      e.add(row, shape.row_stride * size);
      e.sub(left, 1);
      e.jump_if(left, Cond::not_equal, 0, top);
    });
    for (std::size_t array = 1; array < 3; ++array) {
      for (std::size_t i = 0; i < vectors; ++i)
        e.store(slot(array, i), registers[array][i], FloatType::float32, e.lanes());
    }
    for (const Gp array : arrays) e.add(array, columns * sizeof(double));
    e.add(top_row, columns * size);
  });
  e.ret(0);
  return e.finish();
}

class NormalizeGenerator {
 public:
  NormalizeGenerator(Emitter& e, const ref::NormalizeShape& shape)
      : e_(e),
        shape_(shape),
        in_(e.gp(e.arg(offsetof(Args, in)))),
        out_(e.gp(e.arg(offsetof(Args, out)))),
        coefficients_(e.gp(e.arg(offsetof(Args, coefficients)))),
        factors_(e.vecs(ref::kCoefficients)) {}

  Code generate() {
    const Gp rows = e_.gp(e_.arg(offsetof(Args, rows)));
    e_.hot_loop([&](Label top) {
      shape_.channels != 0 ? row_of_all_channels() : row_of_one_channel();
      e_.sub(rows, 1);
      e_.jump_if(rows, Cond::not_equal, 0, top);
    });
    e_.ret(0);
    return e_.finish();
  }

 private:
  using Args = ref::NormalizeArgs;
  static constexpr std::size_t kUnroll = 4 * ref::kCoefficientRun;

  Mem coefficient(std::size_t channel, std::size_t kind) const {
    return at(coefficients_) +
           ref::coefficient_index(channel, static_cast<ref::Coefficient>(kind)) * sizeof(float);
  }

  void row_of_all_channels() {
    e_.mov(coefficients_, e_.arg(offsetof(Args, coefficients)));
    e_.for_pieces(shape_.channels, kUnroll, [&](std::size_t count) {
      normalize(count);
      e_.add(coefficients_, kUnroll * ref::kCoefficients * sizeof(float));
    });
  }

  // The length comes at run time, so the tail is taken in halving pieces.
  void row_of_one_channel() {
    for (std::size_t kind = 0; kind < factors_.size(); ++kind)
      e_.broadcast(factors_[kind], coefficient(0, kind), FloatType::float32);
    const Gp left = e_.gp(e_.arg(offsetof(Args, length)));
    for (std::size_t count = kUnroll; count >= 1; count /= 2) {
      const Label again = e_.label();
      const Label done = e_.label();
      e_.jump_if(left, Cond::below, count, done);
      e_.bind(again);
      normalize(count);
      e_.sub(left, count);
      if (count == kUnroll) e_.jump_if(left, Cond::above_equal, count, again);
      e_.bind(done);
    }
    e_.add(coefficients_, sizeof(float));
  }

  void normalize(std::size_t count) {
    const Emitter::Scope scope(e_);
    const std::size_t size = size_of(shape_.type);
    const std::vector<Vec> values = e_.vecs(ceil_div(count, e_.lanes()));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::size_t first = i * e_.lanes();
      for (std::size_t kind = 0; kind < factors_.size() && shape_.channels != 0; ++kind) {
        e_.load(factors_[kind], coefficient(first, kind), FloatType::float32, e_.lanes());
      }
      e_.load(values[i], at(in_) + first * size, shape_.type, std::min(e_.lanes(), count - first));
      e_.fma(values[i], values[i], factors_[ref::kPrescale], factors_[ref::kOffset]);
      e_.fma(values[i], values[i], factors_[ref::kScale], factors_[ref::kBias]);
    }
    activate(e_, values, shape_.activation);
    store_output(e_, at(out_), values, {shape_.type}, count);
    e_.add(in_, count * size);
    e_.add(out_, count * size);
  }

  Emitter& e_;
  const ref::NormalizeShape& shape_;
  Gp in_;
  Gp out_;
  Gp coefficients_;
  std::vector<Vec> factors_;
};

}  // namespace

KernelPtr deviation_kernel(Isa isa, const ref::DeviationShape& shape) {
  return get_kernel(
      base_isa(isa),
      concat("deviations-", type_name(shape.type), "-c", shape.columns, "-s", shape.row_stride),
      [&](Emitter& e) { return generate_deviations(e, shape); });
}

KernelPtr normalize_kernel(Isa isa, const ref::NormalizeShape& shape) {
  return get_kernel(base_isa(isa),
                    concat("normalize-", type_name(shape.type), "-c", shape.channels,
                           activation_name(shape.activation)),
                    [&](Emitter& e) { return NormalizeGenerator(e, shape).generate(); });
}

}  // namespace quantjit::jit
