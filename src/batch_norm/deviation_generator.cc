#include "batch_norm/deviation_generator.h"

#include <bit>

#include "base/checks.h"
#include "base/cpu_facts.h"

namespace quantjit::jit {
namespace {

/// Keeps the shifts and sums of as many columns as fit in registers, and walks down the rows.
class DeviationGenerator {
 public:
  DeviationGenerator(Emitter& e, const DeviationSpec& spec)
      : e_(e),
        spec_(spec),
        lanes_(e.lanes() / 2),
        size_(size_of(spec.type)),
        top_row_(e.gp(e.arg(offsetof(DeviationArgs, in)))),
        shifts_(e.gp(e.arg(offsetof(DeviationArgs, shifts)))),
        sums_(e.gp(e.arg(offsetof(DeviationArgs, sums)))),
        squares_(e.gp(e.arg(offsetof(DeviationArgs, squares)))),
        ahead_(e.gp(e.arg(offsetof(DeviationArgs, prefetch_offset)))) {}

  Code generate() {
    const std::size_t columns_at_once = e_.free_vecs() / 4 * lanes_;
    if (spec_.is_contiguous()) e_.add(ahead_, top_row_);
    ones_ = e_.vec();
    e_.fill(ones_, std::bit_cast<std::array<std::uint32_t, 2>>(1.0));
    e_.for_pieces(spec_.columns, columns_at_once,
                  [&](std::size_t columns) { sum_columns(columns); });
    e_.ret(0);
    return e_.finish();
  }

 private:
  struct Registers {
    std::vector<Vec> shifts;
    std::vector<Vec> sums;
    std::vector<Vec> squares;
  };

  Mem slot(Gp array, std::size_t vector) const {
    return at(array) + vector * lanes_ * sizeof(double);
  }

  // Whole vectors of fp32 move the bits of fp64 unchanged.
  std::vector<Vec> load_array(Gp array, std::size_t columns) {
    std::vector<Vec> values = e_.vecs(ceil_div(columns, lanes_));
    for (std::size_t i = 0; i < values.size(); ++i)
      e_.load(values[i], slot(array, i), FloatType::float32, e_.lanes());
    return values;
  }

  void store_array(Gp array, std::span<const Vec> values) {
    for (std::size_t i = 0; i < values.size(); ++i)
      e_.store(slot(array, i), values[i], FloatType::float32, e_.lanes());
  }

  void sum_columns(std::size_t columns) {
    const Registers held{load_array(shifts_, columns), load_array(sums_, columns),
                         load_array(squares_, columns)};
    const Gp row = e_.gp(top_row_);
    const Gp left = e_.gp(e_.arg(offsetof(DeviationArgs, rows)));
    e_.hot_loop([&](Label top) {
      add_row(held, row, columns);
      e_.add(row, spec_.row_stride * size_);
      e_.sub(left, 1);
      e_.jump_if(left, Cond::not_equal, 0, top);
    });
    store_array(sums_, held.sums);
    store_array(squares_, held.squares);
    for (const Gp array : {shifts_, sums_, squares_}) e_.add(array, columns * sizeof(double));
    e_.add(top_row_, columns * size_);
  }

  void add_row(const Registers& held, Gp row, std::size_t columns) {
    const Vec deviation = e_.vec();
    for (std::size_t i = 0; i < held.sums.size(); ++i) {
      e_.load_doubles(deviation, at(row) + i * lanes_ * size_, spec_.type,
                      std::min(lanes_, columns - i * lanes_));
      e_.apply(VecOp::sub_doubles, deviation, deviation, held.shifts[i]);
      // Multiplying by one moves this addition to the multipliers. On AMD cores the conversion and
      // the subtraction already fill the adders.
      e_.fma_doubles(held.sums[i], deviation, ones_);
      e_.fma_doubles(held.squares[i], deviation, deviation);
    }
    const Mem upcoming = spec_.is_contiguous() ? at(ahead_) : at(row, ahead_, 1);
    for (std::size_t offset = 0; offset < columns * size_; offset += kCacheLine)
      e_.prefetch(upcoming + offset);
    if (spec_.is_contiguous()) e_.add(ahead_, columns * size_);
  }

  Emitter& e_;
  const DeviationSpec& spec_;
  std::size_t lanes_;  ///< Of fp64.
  std::size_t size_;
  Gp top_row_;
  Gp shifts_;
  Gp sums_;
  Gp squares_;
  Gp ahead_;  ///< An address if the rows are contiguous, and otherwise an offset.
  Vec ones_;
};

}  // namespace

KernelPtr deviation_kernel(Isa isa, const DeviationSpec& spec) {
  return get_kernel<DeviationGenerator>(facts_of(isa).base, "deviations", spec);
}

}  // namespace quantjit::jit
