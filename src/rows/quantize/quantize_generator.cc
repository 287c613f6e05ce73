#include "rows/quantize/quantize_generator.h"

#include <bit>
#include <limits>

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "jit/output_stage.h"
#include "jit/row_loops.h"
#include "ref/quantize_row.h"
#include "rows/quantize/float8_quantizer.h"
#include "rows/quantize/inline_quantizer.h"

namespace quantjit::jit {
namespace {

constexpr float kSmallest = std::numeric_limits<float>::denorm_min();
/// The hardware's prefetchers stop at the end of each page, so the kernel fetches a page ahead.
constexpr std::size_t kBytesAhead = 4096;

/// The least magnitude that `type` rounds to infinity.
float overflow_threshold(FloatType type) {
  if (type == FloatType::float32) return std::numeric_limits<float>::infinity();
  return type == FloatType::float16 ? 65520.0F : std::bit_cast<float>(0x7f7f8000U);
}

class QuantizeGenerator {
 public:
  QuantizeGenerator(Emitter& e, const QuantizeSpec& spec)
      : e_(e),
        geometry_(spec.row),
        row_{e.gp(e.arg(offsetof(QuantizeArgs, weights))), spec.source, spec.row.dim},
        packed_(e.gp(e.arg(offsetof(QuantizeArgs, packed)))),
        stop_(e.label()) {}

  Code generate() {
    const Gp finished = e_.gp(0);
    const Mem last_row = find_last_row();
    e_.hot_loop([&](Label top) {
      if (source_bytes() <= kBytesAhead) prefetch_later_row(last_row);
      const RowRange range = find_range(e_, row_);
      jump_unless_below(e_, range.probe, kSmallest, stop_);
      if (geometry_.has_inline_terms()) {
        quantize_inline_row(e_, row_, range, packed_, stop_);
      } else if (geometry_.quantized()) {
        quantize(range);
      } else {
        convert(range);
      }
      e_.add(row_.data, source_bytes());
      e_.add(packed_, geometry_.stride);
      e_.add(finished, 1);
      e_.jump_if(finished, Cond::below, e_.arg(offsetof(QuantizeArgs, rows)), top);
    });
    e_.bind(stop_);
    e_.ret(finished);
    return e_.finish();
  }

 private:
  std::size_t source_bytes() const { return row_.count * size_of(row_.type); }

  Mem find_last_row() {
    const Mem slot = e_.local();
    const Emitter::Scope scope(e_);
    const Gp address = e_.gp(e_.arg(offsetof(QuantizeArgs, rows)));
    e_.sub(address, 1);
    e_.apply(IntOp::mul, address, source_bytes());
    e_.add(address, row_.data);
    e_.store(slot, address);
    return slot;
  }

  void prefetch_later_row(Mem last_row) {
    const Emitter::Scope scope(e_);
    const Gp ahead = e_.gp();
    e_.address(ahead, at(row_.data) + kBytesAhead);
    e_.apply(IntOp::min, ahead, last_row);
    for (std::size_t offset = 0; offset < source_bytes(); offset += kCacheLine)
      e_.prefetch(at(ahead) + offset);
  }

  void stop_unless_it_fits(Vec value) {
    const float limit = geometry_.is_float8() ? ref::float8_limit(geometry_.float8)
                                              : overflow_threshold(geometry_.float_type);
    jump_unless_below(e_, value, limit, stop_);
  }

  void convert(const RowRange& range) {
    stop_unless_it_fits(range.min);
    stop_unless_it_fits(range.max);
    if (geometry_.is_float8()) return quantize_float8_row(e_, row_, geometry_.float8, packed_);
    for_blocks(e_, row_, at(packed_), geometry_.bits,
               [&](std::span<const Vec> values, std::size_t count, Mem out) {
                 store_output(e_, out, values, {geometry_.float_type}, count);
               });
  }

  // A minimum of zero beside a set sign bit means that the row holds a -0.
  void stop_at_negative_zero(const RowRange& range) {
    const Emitter::Scope scope(e_);
    const Label fine = e_.label();
    const Gp probe = e_.gp();
    jump_unless_below(e_, range.min, kSmallest, fine);
    e_.first_lane(probe, range.probe);
    e_.jump_if(probe, Cond::equal, 0, stop_);
    e_.bind(fine);
  }

  void quantize(const RowRange& range) {
    stop_at_negative_zero(range);
    const Vec bias = range.min;
    const Vec scale = range.probe;
    const Vec inverse = e_.vec();
    const Vec levels = e_.constant(geometry_.largest_code());
    if (geometry_.bits < 8) e_.round_to_float16(bias);
    const Vec width = range.max;
    e_.sub(width, range.max, bias);
    e_.div(scale, width, levels);
    if (geometry_.bits < 8) {
      invert_in_float16(scale, inverse);
    } else {
      e_.add(width, width, e_.constant(ref::kRangeEpsilon));
      e_.div(inverse, levels, width);
    }
    stop_unless_it_fits(scale);
    stop_unless_it_fits(bias);
    encode(bias, inverse, levels);
    const Mem terms = at(packed_) + geometry_.terms_offset;
    e_.store(terms, scale, geometry_.float_type, 1);
    e_.store(terms + size_of(geometry_.float_type), bias, geometry_.float_type, 1);
  }

  void invert_in_float16(Vec scale, Vec inverse) {
    const Label nonzero = e_.label();
    e_.round_to_float16(scale);
    e_.fill(inverse, 1.0F);
    jump_unless_below(e_, scale, kSmallest, nonzero);
    e_.copy(scale, inverse);
    e_.bind(nonzero);
    e_.div(inverse, inverse, scale);
  }

  void encode(Vec bias, Vec inverse, Vec levels) {
    const Vec zero = e_.constant(0.0F);
    const auto encode_block = [&](std::span<const Vec> values, std::size_t count, Mem out) {
      for (const Vec value : values) {
        e_.sub(value, value, bias);
        e_.mul(value, value, inverse);
        if (geometry_.bits == 8) continue;  // Only a grid rounded to fp16 can miss the range.
        e_.apply(VecOp::max, value, value, zero);
        e_.apply(VecOp::min, value, value, levels);
      }
      if (count * geometry_.bits % 8 != 0) clear_spare_lanes(values.back(), count % e_.lanes());
      e_.store_codes(out, values, geometry_.bits, count);
    };
    for_blocks(e_, row_, at(packed_) + geometry_.values_offset, geometry_.bits, encode_block);
  }

  /// Lanes past the row's end share a byte with its last codes, and their bits must be zero.
  void clear_spare_lanes(Vec value, std::size_t used) {
    const Emitter::Scope scope(e_);
    std::vector<std::uint32_t> factors(e_.lanes());
    std::fill_n(factors.begin(), used, std::bit_cast<std::uint32_t>(1.0F));
    const Vec mask = e_.vec();
    e_.fill(mask, factors);
    e_.mul(value, value, mask);
  }

  Emitter& e_;
  const ref::RowGeometry& geometry_;
  FloatRow row_;
  Gp packed_;
  Label stop_;
};

}  // namespace

// A narrow row's time goes into the reductions and divisions, which cost more in split vectors.
KernelPtr quantize_kernel(Isa isa, const QuantizeSpec& spec) {
  constexpr std::size_t kWidestNarrowRow = 64;
  const Isa base = facts_of(isa).base;
  const bool takes_half_vectors =
      base == Isa::avx512 && cpu_facts().splits_wide_vectors && spec.row.dim <= kWidestNarrowRow;
  return get_kernel<QuantizeGenerator>(takes_half_vectors ? Isa::avx2 : base, "quantize", spec);
}

}  // namespace quantjit::jit
