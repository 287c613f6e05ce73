#include "rows/row_decoder.h"

#include <bit>

#include "base/checks.h"
#include "jit/x86/vector_emitter.h"

namespace quantjit::jit {
namespace {

std::uint32_t float_bits(std::uint32_t integer) {
  return std::bit_cast<std::uint32_t>(static_cast<float>(integer));
}

/// 8-bit codes are widened by the load, and then converted.
class X86RowDecoder : public RowDecoder {
 public:
  X86RowDecoder(Emitter& e, const ref::RowGeometry& row)
      : x_(as_x86(e)), as_(x_.assembler()), row_(row) {
    if (!row.has_inline_terms()) return;
    lowest_bits_ = x_.vec();
    x_.fill(lowest_bits_, std::array{x_.isa().has(kAvx512) ? 0x01010101U : 0x00800080U});
  }

  RowTerms load_terms(Mem mem, std::optional<Mem> weight) final {
    RowTerms terms{x_.vec(), x_.vec()};
    if (row_.has_inline_terms()) {
      const Vec pair = terms.bias;
      gather_inline_terms(pair, mem);
      apply_weight(weight, {pair});
      as_.vbroadcastss(x_.full(terms.scale), X86Emitter::xmm(pair));
      terms.bias.lane = 1;
    } else if (row_.float_type == FloatType::float16) {
      // One conversion serves both: scales land in even lanes, and biases in odd ones.
      as_.vpbroadcastd(x_.half(terms.bias), X86Emitter::native(mem, 4));
      x_.widen_floats(terms.bias, x_.half(terms.bias), row_.float_type);
      apply_weight(weight, {terms.bias});
      as_.vmovsldup(x_.full(terms.scale), x_.full(terms.bias));
      terms.bias.lane = 1;
    } else {
      x_.broadcast(terms.scale, mem, row_.float_type);
      x_.broadcast(terms.bias, mem + size_of(row_.float_type), row_.float_type);
      apply_weight(weight, {terms.bias, terms.scale});
    }
    return terms;
  }

  RowTerms load_scale_and_add_bias(Mem mem, std::optional<Mem> weight, Vec biases) final {
    const x86::Xmm sum = X86Emitter::xmm(biases);
    if (row_.float_type == FloatType::float32 && !weight) {
      const Vec scale = x_.vec();
      x_.broadcast(scale, mem, FloatType::float32);
      as_.vaddss(sum, sum, X86Emitter::native(mem + sizeof(float), sizeof(float)));
      return {scale, {biases.id, 0}};
    }
    const RowTerms terms = load_terms(mem, weight);
    as_.vaddps(sum, sum, X86Emitter::xmm(terms.bias));
    return {terms.scale, {biases.id, terms.bias.lane.value_or(0)}};
  }

  void decode(const Codes& codes, const UseVector& use) final {
    const Emitter::Scope scope(x_);
    const Vec values = x_.vec();
    for (std::size_t i = 0; i < ceil_div(codes.count, x_.lanes()); ++i) {
      load_vector(values, codes, i);
      use(i, values);
    }
  }

  // Decoding in place lets the fma overwrite a factor, which saves a copy of the bias.
  void dequantize(const Codes& codes, const RowTerms& terms, std::span<const Vec> values) final {
    for (std::size_t i = 0; i < values.size(); ++i) {
      load_vector(values[i], codes, i);
      x_.fma(values[i], values[i], terms.scale, terms.bias);
    }
  }

 protected:
  /// Turns one vector's codes, in memory or in the low bytes of `values`, into floats.
  virtual void decode_vector(const x86::Vec& values, const asmjit::Operand& codes) {
    as_.emit(x86::Inst::kIdVpmovzxbd, values, codes);
    as_.vcvtdq2ps(values, values);
  }

  X86Emitter& x_;
  x86::Assembler& as_;
  ref::RowGeometry row_;

 private:
  void load_vector(Vec dst, const Codes& codes, std::size_t index) {
    const std::size_t step = row_.bytes_of(x_.lanes());
    const std::size_t offset = index * step;
    if (offset + step <= codes.readable_bytes)
      return decode_vector(x_.full(dst), X86Emitter::native(codes.first + offset, step));
    x_.load_bytes(dst, codes.first + offset, row_.bytes_of(codes.count) - offset);
    decode_vector(x_.full(dst), X86Emitter::xmm(dst));
  }

  /// Leaves the scale in lane 0 of `pair`, and the bias in lane 1.
  void gather_inline_terms(Vec pair, Mem codes) {
    const x86::Ymm bytes = x86::ymm(pair.id);
    const x86::Gpd bits = X86Emitter::kScratch.r32();
    const x86::Ymm constant = x86::ymm(lowest_bits_.id);
    if (x_.isa().has(kAvx512)) {
      as_.vptestmb(x86::k1, constant, X86Emitter::native(codes));
      as_.kmovd(bits, x86::k1);
    } else {
      // A product by 128 moves each lowest bit to the top. Unlike a shift, it can read memory.
      as_.vpmullw(bytes, constant, X86Emitter::native(codes));
      as_.vpmovmskb(bits, bytes);
    }
    as_.vmovd(bytes.xmm(), bits);
    constexpr std::array<std::uint32_t, 2> kWidenBfloat16 = {0x01008080, 0x03028080};
    as_.vpshufb(bytes.xmm(), bytes.xmm(), x_.table(kWidenBfloat16));
  }

  void apply_weight(std::optional<Mem> weight, std::initializer_list<Vec> terms) {
    if (!weight) return;
    const Emitter::Scope scope(x_);
    const Vec factor = x_.vec();
    x_.broadcast(factor, *weight, FloatType::float32);
    for (const Vec term : terms) x_.mul(term, term, factor);
  }

  Vec lowest_bits_;  ///< For inline terms: the constant that picks out each byte's lowest bit.
};

/// 4- and 2-bit codes are broadcast by the load, and each lane shifts its own code to the bottom.
class Avx2NarrowDecoder final : public X86RowDecoder {
 public:
  Avx2NarrowDecoder(Emitter& e, const ref::RowGeometry& row)
      : X86RowDecoder(e, row),
        shifts_(x_.lane_constants([&](std::uint32_t i) { return i * row.bits; })),
        mask_or_floats_(x_.lane_constants(
            [&](std::uint32_t i) { return row.bits == 4 ? 0xf : float_bits(i % 4); })) {}

 private:
  void decode_vector(const x86::Vec& values, const asmjit::Operand& codes) override {
    as_.emit(row_.bits == 4 ? x86::Inst::kIdVpbroadcastd : x86::Inst::kIdVpbroadcastw, values,
             codes);
    as_.vpsrlvd(values, values, x_.full(shifts_));
    if (row_.bits == 4) {
      as_.vpand(values, values, x_.full(mask_or_floats_));
      as_.vcvtdq2ps(values, values);
    } else {  // A look-up by the two lowest bits both masks and converts.
      as_.vpermilps(values, x_.full(mask_or_floats_), values);
    }
  }

  Vec shifts_;
  Vec mask_or_floats_;
};

/// The same, and then a look-up by the four lowest bits both masks and converts. Sixteen 4-bit
/// codes fill two 32-bit words, so the even lanes get codes 0 to 7 and the odd lanes 8 to 15.
class Avx512NarrowDecoder final : public X86RowDecoder {
 public:
  Avx512NarrowDecoder(Emitter& e, const ref::RowGeometry& row)
      : X86RowDecoder(e, row),
        shifts_(
            x_.lane_constants([&](std::uint32_t i) { return row.bits == 4 ? i / 2 * 4 : i * 2; })),
        floats_(
            x_.lane_constants([&](std::uint32_t i) { return float_bits(i % (1U << row.bits)); })) {
    if (row.bits == 4)
      order_ = x_.lane_constants([](std::uint32_t i) { return i % 8 * 2 + i / 8; });
  }

  void restore_order(Vec values) override {
    if (order_) as_.vpermps(x_.full(values), x_.full(*order_), x_.full(values));
  }

 private:
  void decode_vector(const x86::Vec& values, const asmjit::Operand& codes) override {
    as_.emit(row_.bits == 4 ? x86::Inst::kIdVpbroadcastq : x86::Inst::kIdVpbroadcastd, values,
             codes);
    as_.vpsrlvd(values, values, x_.full(shifts_));
    as_.vpermps(values, values, x_.full(floats_));
  }

  Vec shifts_;
  Vec floats_;
  std::optional<Vec> order_;
};

}  // namespace

std::unique_ptr<RowDecoder> make_row_decoder(Emitter& e, const ref::RowGeometry& row) {
  if (row.bits == 8) return std::make_unique<X86RowDecoder>(e, row);
  if (e.isa().has(kAvx512)) return std::make_unique<Avx512NarrowDecoder>(e, row);
  return std::make_unique<Avx2NarrowDecoder>(e, row);
}

}  // namespace quantjit::jit
