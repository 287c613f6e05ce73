#include "rows/quantize/float8_quantizer.h"

#include <cmath>

namespace quantjit::jit {
namespace {

class Float8Encoder {
 public:
  Float8Encoder(Emitter& e, const ref::Float8Format& format)
      : e_(e),
        dropped_bits_(23 - format.mantissa_bits()),
        magnitude_mask_(bits(0x7fffffff)),
        exponent_mask_(bits(0x7f800000)),
        sign_bit_(bits(0x80)),
        least_normal_(e.constant(std::ldexp(1.0F, 1 - format.bias))),
        dropped_factor_(e.constant(std::ldexp(1.0F, static_cast<int>(dropped_bits_)))) {}

  // The addition of a float whose last place is one step of the format rounds the magnitude, and
  // leaves the number of steps in the lowest bits. Each exponent below adds a whole mantissa to it.
  void encode(Vec value) {
    const Emitter::Scope scope(e_);
    const Vec code = e_.vec();
    const Vec power = e_.vec();
    e_.apply(VecOp::and_bits, code, value, magnitude_mask_);
    e_.apply(VecOp::and_bits, power, value, exponent_mask_);
    e_.apply(VecOp::max, power, power, least_normal_);
    e_.shift_right(value, value, 24);
    e_.apply(VecOp::and_bits, value, value, sign_bit_);

    const Vec rounder = e_.vec();
    e_.mul(rounder, power, dropped_factor_);
    e_.add(code, code, rounder);
    e_.apply(VecOp::sub_ints, code, code, rounder);
    e_.apply(VecOp::sub_ints, power, power, least_normal_);
    e_.shift_right(power, power, dropped_bits_);
    for (const Vec part : {code, power}) e_.apply(VecOp::add_ints, value, value, part);
    e_.ints_to_floats(value, value);
  }

 private:
  Vec bits(std::uint32_t pattern) {
    const Vec constant = e_.vec();
    e_.fill(constant, std::array{pattern});
    return constant;
  }

  Emitter& e_;
  unsigned dropped_bits_;  ///< Of an fp32 mantissa.
  Vec magnitude_mask_;
  Vec exponent_mask_;
  Vec sign_bit_;
  Vec least_normal_;
  Vec dropped_factor_;
};

}  // namespace

void quantize_float8_row(Emitter& e, const FloatRow& row, const ref::Float8Format& format,
                         Gp packed) {
  Float8Encoder encoder(e, format);
  for_blocks(e, row, at(packed), 8, [&](std::span<const Vec> values, std::size_t count, Mem out) {
    for (const Vec value : values) encoder.encode(value);
    e.store_codes(out, values, 8, count);
  });
}

}  // namespace quantjit::jit
