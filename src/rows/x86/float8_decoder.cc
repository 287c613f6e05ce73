#include "rows/float8_decoder.h"

#include <bit>

#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {
namespace {

/// Its constants are memory operands, which leaves the registers to the sums.
class X86Float8Decoder final : public Float8Decoder {
 public:
  X86Float8Decoder(Emitter& e, const ref::Float8Format& format)
      : x_(as_x86(e)), as_(x_.assembler()), format_(format), widening_(format) {}

  void load(std::span<const Vec> values, Mem codes, std::size_t count) override {
    if (widening_.is_via_float16) {
      load_via_float16(values, codes, count);
    } else {
      for (std::size_t i = 0, first = 0; first < count; ++i, first += x_.lanes())
        load_via_float32(values[i], codes + first, std::min(x_.lanes(), count - first));
    }
    if (widening_.factor == 1) return;
    for (const Vec value : values) {
      as_.vmulps(x_.full(value), x_.full(value),
                 x_.table(std::bit_cast<std::uint32_t>(widening_.factor)));
    }
  }

 private:
  x86::Mem words(std::uint32_t word) { return x_.table(word * 0x10001); }

  /// Sign-extends `count` codes, of the `whole` that fill the register.
  void extend(asmjit::InstId instruction, Vec dst, Mem codes, std::size_t count,
              std::size_t whole) {
    if (count == whole) {
      as_.emit(instruction, x_.full(dst), X86Emitter::native(codes, whole));
    } else {
      x_.load_bytes(dst, codes, count);
      as_.emit(instruction, x_.full(dst), X86Emitter::view(dst, whole));
    }
  }

  void load_via_float16(std::span<const Vec> values, Mem codes, std::size_t count) {
    const x86::Vec bits = x_.full(values[0]);
    extend(x86::Inst::kIdVpmovsxbw, values[0], codes, count, kVectors * x_.lanes());
    as_.vpsllw(bits, bits, widening_.shift);
    if (format_.top == ref::TopCodes::one_nan) {
      mask_and_keep_nan(bits);
    } else if (format_.top == ref::TopCodes::numbers) {
      as_.vandps(bits, bits, words(widening_.mask));
    }
    if (values.size() == kVectors) {
      as_.emit(x_.isa().has(kAvx512) ? x86::Inst::kIdVextracti64x4 : x86::Inst::kIdVextracti128,
               x_.half(values[1]), bits, 1);
    }
    for (const Vec value : values) x_.widen_floats(value, x_.half(value), FloatType::float16);
  }

  // Adding one to the mantissa carries into bit 14 only for the NaN. That bit holds a copy of the
  // sign, so the XOR leaves it set for the NaN, whose exponent is then all ones, and else clear.
  void mask_and_keep_nan(const x86::Vec& bits) {
    const Emitter::Scope scope(x_);
    const x86::Vec carry = x_.full(x_.vec());
    as_.vpaddw(carry, bits, words(1U << widening_.shift));
    as_.vandps(carry, carry, words(0x4000));
    as_.vxorps(bits, bits, carry);
  }

  void load_via_float32(Vec value, Mem codes, std::size_t count) {
    extend(x86::Inst::kIdVpmovsxbd, value, codes, count, x_.lanes());
    as_.vpslld(x_.full(value), x_.full(value), widening_.shift);
    as_.vandps(x_.full(value), x_.full(value), x_.table(widening_.mask));
  }

  X86Emitter& x_;
  x86::Assembler& as_;
  ref::Float8Format format_;
  ref::Float8Widening widening_;
};

}  // namespace

std::unique_ptr<Float8Decoder> make_float8_decoder(Emitter& e, const ref::Float8Format& format) {
  return std::make_unique<X86Float8Decoder>(e, format);
}

}  // namespace quantjit::jit
