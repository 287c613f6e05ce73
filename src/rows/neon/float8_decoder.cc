#include "rows/float8_decoder.h"

#include "jit/neon/neon_emitter.h"

namespace quantjit::jit {
namespace {

class NeonFloat8Decoder final : public Float8Decoder {
 public:
  NeonFloat8Decoder(Emitter& e, const ref::Float8Format& format)
      : n_(as_neon(e)),
        as_(n_.assembler()),
        format_(format),
        widening_(format),
        factor_(e.constant(widening_.factor)),
        mask_(e.vec()),
        last_place_(e.vec()) {
    const std::uint32_t copies = widening_.is_via_float16 ? 0x10001 : 1;
    const bool has_nan = format.top == ref::TopCodes::one_nan;
    e.fill(mask_, std::array{copies * (has_nan ? 0x4000 : widening_.mask)});
    if (has_nan) e.fill(last_place_, std::array{copies << widening_.shift});
  }

  void load(std::span<const Vec> values, Mem codes, std::size_t count) override {
    n_.load_bytes(values[0], codes, count);
    if (widening_.is_via_float16) {
      widen_via_float16(values);
    } else {
      widen_via_float32(values);
    }
    if (widening_.factor == 1) return;
    for (const Vec value : values) n_.mul(value, value, factor_);
  }

 private:
  static a64::VecV v(Vec reg) { return NeonEmitter::v(reg); }

  void widen_via_float16(std::span<const Vec> values) {
    const a64::VecV bits = v(values[0]);
    if (format_.top == ref::TopCodes::ieee) {
      as_.shll(bits.h8(), bits.b8(), 8);
    } else {
      as_.sshll(bits.h8(), bits.b8(), widening_.shift);
    }
    if (format_.top == ref::TopCodes::one_nan) mask_and_keep_nan(bits);
    if (format_.top == ref::TopCodes::numbers) as_.and_(bits.b16(), bits.b16(), v(mask_).b16());
    if (values.size() == kVectors) as_.fcvtl2(v(values[1]).s4(), bits.h8());
    as_.fcvtl(bits.s4(), bits.h4());
  }

  // Adding one to the mantissa carries into bit 14 only for the NaN. That bit holds a copy of the
  // sign, so the XOR leaves it set for the NaN, whose exponent is then all ones, and else clear.
  void mask_and_keep_nan(const a64::VecV& bits) {
    const Emitter::Scope scope(n_);
    const a64::VecV carry = v(n_.vec());
    as_.add(carry.h8(), bits.h8(), v(last_place_).h8());
    as_.and_(carry.b16(), carry.b16(), v(mask_).b16());
    as_.eor(bits.b16(), bits.b16(), carry.b16());
  }

  // The shift is by 16 at least, and that much of it comes with the second widening.
  void widen_via_float32(std::span<const Vec> values) {
    const a64::VecV bits = v(values[0]);
    as_.sshll(bits.h8(), bits.b8(), widening_.shift - 16);
    if (values.size() == kVectors) as_.shll2(v(values[1]).s4(), bits.h8(), 16);
    as_.shll(bits.s4(), bits.h4(), 16);
    for (const Vec value : values) n_.apply(VecOp::and_bits, value, value, mask_);
  }

  NeonEmitter& n_;
  a64::Assembler& as_;
  ref::Float8Format format_;
  ref::Float8Widening widening_;
  Vec factor_;
  Vec mask_;
  Vec last_place_;  ///< One step of the mantissa, where the format has a single NaN.
};

}  // namespace

std::unique_ptr<Float8Decoder> make_float8_decoder(Emitter& e, const ref::Float8Format& format) {
  return std::make_unique<NeonFloat8Decoder>(e, format);
}

}  // namespace quantjit::jit
