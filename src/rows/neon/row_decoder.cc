#include "rows/row_decoder.h"

#include "base/checks.h"
#include "jit/neon/neon_emitter.h"

namespace quantjit::jit {
namespace {

/// Neoverse cores convert integers to floats at a quarter of the rate at which they add. So a table
/// look-up puts each code into the lowest byte of the float 2^23, which makes that 2^23 + code, and
/// a subtraction leaves the code.
class NeonRowDecoder final : public RowDecoder {
 public:
  // The look-up reads two registers that must be neighbours: first the codes, then 2^23.
  NeonRowDecoder(Emitter& e, const ref::RowGeometry& row)
      : n_(as_neon(e)), row_(row), two_to_23_(e.constant(0x1p23F)), codes_(e.vec()) {
    for (unsigned vector = 0; vector < picks_.size(); ++vector) {
      picks_[vector] =
          n_.byte_constants([&](unsigned i) { return i % 4 == 0 ? 4 * vector + i / 4 : 16 + i; });
    }
    if (row.has_inline_terms()) {
      shifts_ = n_.byte_constants([](unsigned i) { return i % 8; });
      mask_ = n_.byte_constants([](unsigned /*i*/) { return 1; });
    }
    if (row.bits == 8) return;
    const unsigned per_byte = 8 / row.bits;
    repeats_ = n_.byte_constants([&](unsigned i) { return i / per_byte; });
    shifts_ = n_.byte_constants([&](unsigned i) { return 0 - i % per_byte * row.bits; });
    mask_ = n_.byte_constants([&](unsigned /*i*/) { return (1U << row.bits) - 1; });
  }

  RowTerms load_terms(Mem terms, std::optional<Mem> weight) override {
    const Vec pair = n_.vec();
    if (row_.has_inline_terms()) {
      gather_inline_terms(pair, terms);
    } else {
      n_.load(pair, terms, row_.float_type, 2);
    }
    if (weight) {
      const Emitter::Scope scope(n_);
      const Vec factor = n_.vec();
      n_.load(factor, *weight, FloatType::float32, 1);
      n_.mul(pair, pair, Vec{factor.id, 0});
    }
    return {{pair.id, 0}, {pair.id, 1}};
  }

  RowTerms load_scale_and_add_bias(Mem mem, std::optional<Mem> weight, Vec biases) override {
    const RowTerms terms = load_terms(mem, weight);
    n_.add(Vec{biases.id}, Vec{biases.id}, Vec{terms.bias.id});
    return {terms.scale, {biases.id, terms.bias.lane}};
  }

  void dequantize(const Codes& codes, const RowTerms& terms, std::span<const Vec> values) override {
    decode(codes,
           [&](std::size_t i, Vec floats) { n_.fma(values[i], floats, terms.scale, terms.bias); });
  }

  void decode(const Codes& codes, const UseVector& use) override {
    const std::size_t step = row_.bytes_of(16);
    for (std::size_t vector = 0; vector < ceil_div(codes.count, n_.lanes()); ++vector) {
      const std::size_t offset = vector / 4 * step;
      if (vector % 4 == 0)
        load_sixteen_codes(codes.first + offset, std::min(step, codes.readable_bytes - offset));
      const Emitter::Scope scope(n_);
      const Vec values = n_.vec();
      n_.assembler().tbl(b16(values), b16(codes_), b16(two_to_23_), b16(picks_[vector % 4]));
      n_.sub(values, values, two_to_23_);
      use(vector, values);
    }
  }

 private:
  static a64::VecV b16(Vec reg) { return NeonEmitter::b16(reg); }

  /// Moves each code's lowest bit to its place in a byte, and adds up each eight of them.
  void gather_inline_terms(Vec pair, Mem codes) {
    a64::Assembler& as = n_.assembler();
    const std::array halves = {pair, codes_};
    for (std::size_t i = 0; i < halves.size(); ++i) {
      n_.load_bytes(halves[i], codes + 16 * i, 16);
      as.and_(b16(halves[i]), b16(halves[i]), b16(mask_));
      as.ushl(b16(halves[i]), b16(halves[i]), b16(shifts_));
    }
    for (const Vec other : {codes_, pair, pair}) as.addp(b16(pair), b16(pair), b16(other));
    as.shll(NeonEmitter::s4(pair), NeonEmitter::v(pair).h4(), 16);
  }

  /// Leaves one code in each byte of `codes_`.
  void load_sixteen_codes(Mem mem, std::size_t bytes) {
    n_.load_bytes(codes_, mem, bytes);
    if (row_.bits == 8) return;
    n_.assembler().tbl(b16(codes_), b16(codes_), b16(repeats_));
    n_.assembler().ushl(b16(codes_), b16(codes_), b16(shifts_));
    n_.assembler().and_(b16(codes_), b16(codes_), b16(mask_));
  }

  NeonEmitter& n_;
  ref::RowGeometry row_;
  Vec two_to_23_;
  Vec codes_;
  std::array<Vec, 4> picks_;  ///< The look-up's indices for each quarter of the codes.
  // Only for 4- and 2-bit codes, and the last two also for inline terms.
  Vec repeats_;
  Vec shifts_;
  Vec mask_;
};

}  // namespace

std::unique_ptr<RowDecoder> make_row_decoder(Emitter& e, const ref::RowGeometry& row) {
  return std::make_unique<NeonRowDecoder>(e, row);
}

}  // namespace quantjit::jit
