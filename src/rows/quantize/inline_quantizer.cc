#include "rows/quantize/inline_quantizer.h"

#include <bit>
#include <limits>

#include "ref/inline_rows.h"

namespace quantjit::jit {
namespace {

class InlineQuantizer {
 public:
  InlineQuantizer(Emitter& e, const RowRange& range)
      : e_(e), bias_(range.min), inverse_(range.max), terms_(range.probe) {}

  /// On entry the registers of the bias and the inverse hold the row's minimum and maximum.
  void choose_terms(Label refused) {
    const Emitter::Scope scope(e_);
    const Vec max = inverse_;
    const Vec zero = e_.constant(0.0F);
    const Vec width = e_.vec();
    check_magnitude(bias_, max, zero, refused);
    e_.add(bias_, bias_, zero);  // Turns -0 into +0.
    const Vec increment = e_.vec();
    e_.shift_right(increment, bias_, 31);
    e_.apply(VecOp::mul_ints, increment, increment, words(0xffff));
    truncate_to_bfloat16(bias_, increment);

    const Vec step = e_.vec();
    e_.sub(width, max, bias_);
    e_.div(step, width, e_.constant(255.0F));
    e_.apply(VecOp::max, step, step, e_.constant(ref::kLeastInlineScale));
    truncate_to_bfloat16(step, words(0xffff));
    e_.div(inverse_, e_.constant(1.0F), step);

    const Label has_width = e_.label();
    jump_unless_below(e_, width, std::numeric_limits<float>::denorm_min(), has_width);
    e_.copy(step, zero);
    e_.bind(has_width);
    e_.shift_right(terms_, step, 16);
    e_.apply(VecOp::add_ints, terms_, terms_, bias_);
  }

  void encode_carriers(const FloatRow& row, Gp packed) {
    const std::size_t block = std::min(4 * e_.lanes(), ref::kInlineTermBits);
    for (std::size_t first = 0; first < ref::kInlineTermBits; first += block) {
      const Emitter::Scope scope(e_);
      const std::vector<Vec> values = e_.vecs(block / e_.lanes());
      for (std::size_t i = 0; i < values.size(); ++i) {
        const std::size_t column = first + i * e_.lanes();
        e_.load(values[i], at(row.data) + column * size_of(row.type), row.type, e_.lanes());
        to_steps(values[i]);
        round_with_parity(values[i], column);
      }
      e_.store_codes(at(packed) + first, values, 8, block);
    }
  }

  void encode_others(const FloatRow& row, Gp packed) {
    if (row.count == ref::kInlineTermBits) return;
    const Emitter::Scope scope(e_);
    const FloatRow rest{e_.gp(), row.type, row.count - ref::kInlineTermBits};
    e_.address(rest.data, at(row.data) + ref::kInlineTermBits * size_of(row.type));
    for_blocks(e_, rest, at(packed) + ref::kInlineTermBits, 8,
               [&](std::span<const Vec> values, std::size_t count, Mem out) {
                 for (const Vec value : values) to_steps(value);
                 e_.store_codes(out, values, 8, count);
               });
  }

 private:
  Vec words(std::uint32_t word) { return e_.constant(std::bit_cast<float>(word)); }

  void check_magnitude(Vec min, Vec max, Vec zero, Label refused) {
    const Emitter::Scope scope(e_);
    const Vec magnitude = e_.vec();
    const Label fits = e_.label();
    e_.sub(magnitude, zero, min);
    e_.apply(VecOp::max, magnitude, magnitude, max);
    jump_unless_below(e_, magnitude, ref::kInlineMagnitudeLimit, refused);
    jump_unless_below(e_, magnitude, ref::kLeastInlineMagnitude, fits);
    jump_unless_below(e_, magnitude, std::numeric_limits<float>::denorm_min(), refused);
    e_.bind(fits);
  }

  /// An increment of 0xffff rounds away from zero, and one of 0 towards it.
  void truncate_to_bfloat16(Vec value, Vec increment) {
    const Emitter::Scope scope(e_);
    e_.apply(VecOp::add_ints, value, value, increment);
    e_.apply(VecOp::and_bits, value, value, words(0xffff0000));
  }

  void to_steps(Vec value) {
    e_.sub(value, value, bias_);
    e_.mul(value, value, inverse_);
  }

  /// Lane i becomes bit `first + i` of the terms, as 0.0 or 1.0. Each lane masks its own bit, and
  /// divides by that bit's value as an int32.
  Vec parities(std::size_t first) {
    std::vector<std::uint32_t> masks;
    std::vector<std::uint32_t> inverses;
    for (std::size_t bit = first; bit < first + e_.lanes(); ++bit) {
      masks.push_back(1U << bit);
      inverses.push_back(std::bit_cast<std::uint32_t>(
          1 / static_cast<float>(static_cast<std::int32_t>(1U << bit))));
    }
    const Vec parity = e_.vec();
    const Emitter::Scope scope(e_);
    const Vec constant = e_.vec();
    e_.fill(constant, masks);
    e_.apply(VecOp::and_bits, parity, terms_, constant);
    e_.ints_to_floats(parity, parity);
    e_.fill(constant, inverses);
    e_.mul(parity, parity, constant);
    return parity;
  }

  void round_with_parity(Vec steps, std::size_t first_column) {
    const Emitter::Scope scope(e_);
    const Vec parity = parities(first_column);
    e_.sub(steps, steps, parity);
    e_.mul(steps, steps, e_.constant(0.5F));
    e_.apply(VecOp::min, steps, steps, e_.constant(127.0F));
    e_.floats_to_ints(steps, steps);
    e_.ints_to_floats(steps, steps);
    e_.fma(steps, steps, e_.constant(2.0F), parity);
  }

  Emitter& e_;
  Vec bias_;
  Vec inverse_;
  Vec terms_;  ///< As ref::inline_terms returns them, in every lane.
};

}  // namespace

void quantize_inline_row(Emitter& e, const FloatRow& row, const RowRange& range, Gp packed,
                         Label refused) {
  InlineQuantizer quantizer(e, range);
  quantizer.choose_terms(refused);
  quantizer.encode_carriers(row, packed);
  quantizer.encode_others(row, packed);
}

}  // namespace quantjit::jit
