// The vector half of an embedding kernel. A bag's sums stay in registers from its first row to
// the store; a row too wide for them is summed in slices, one pass over the bag each.
#include "embedding/lookup_generator.h"

#include <algorithm>

#include "base/checks.h"
#include "embedding/row_decoder.h"
#include "embedding/row_walker.h"
#include "jit/output_stage.h"

namespace quantjit::jit {
namespace {

using Args = LookupArgs;
using Sums = std::span<const Vec>;

/// Splits the row into the fewest slices that fit the registers, of nearly equal width.
std::size_t slice_width(const Emitter& e, const LookupSpec& spec) {
  const std::size_t temporaries = spec.rules.mode == Pooling::max ? 7 : 4;
  const std::size_t vectors = ceil_div(spec.rules.row.dim, e.lanes());
  const std::size_t slices = ceil_div(vectors, e.free_vecs() - temporaries);
  return ceil_div(vectors, slices) * e.lanes();
}

class LookupGenerator {
 public:
  LookupGenerator(Emitter& e, const LookupSpec& spec)
      : e_(e),
        spec_(spec),
        rules_(spec.rules),
        decoder_(spec.rules.row.quantized() ? make_row_decoder(e, spec.rules.row) : nullptr),
        slice_width_(slice_width(e, spec)),
        failed_(e.label()),
        rows_(e, spec, slice_width_, failed_),
        position_(rows_.position()),
        bag_end_(e.gp()),
        out_(e.gp(e.arg(offsetof(Args, out)))),
        batch_end_(e.hoist(e.arg(offsetof(Args, end)))) {}

  Code generate() {
    if (spec_.weights) {
      weights_ = e_.gp(e_.arg(offsetof(Args, weights)));
      e_.sub(weights_, sizeof(float));  // The position has moved on when a weight is read.
    }
    if (rules_.mode == Pooling::none) {
      for_each_lookup();
    } else {
      for_each_bag();
    }
    e_.ret(rows_.skipped());
    e_.bind(failed_);
    e_.ret(kLookupFailed);
    return e_.finish();
  }

 private:
  void for_each_lookup() {
    const Label top = e_.label();
    const Label done = e_.label();
    e_.jump_if(position_, Cond::above_equal, batch_end_, done);
    e_.bind(top);
    e_.address(bag_end_, at(position_) + 1);
    pool_bag();
    e_.jump_if(position_, Cond::below, batch_end_, top);
    e_.bind(done);
  }

  void for_each_bag() {
    const Gp bounds = e_.gp(e_.arg(offsetof(Args, bounds)));
    const Mem last_bound = e_.local();
    e_.mov(bag_end_, bounds);
    e_.add(bag_end_, e_.arg(offsetof(Args, bounds_bytes)));
    e_.store(last_bound, bag_end_);

    const Label top = e_.label();
    e_.bind(top);
    read_bag_end(bounds, last_bound);
    if (spec_.weights == WeightFormat::positional) rebase_weights();
    pool_bag();
    e_.jump_if(bounds, Cond::below_equal, last_bound, top);
  }

  // The width of a bound is tested at run time: one predictable branch per bag halves the number
  // of kernels in a plan.
  void read_bag_end(Gp bounds, Mem last_bound) {
    const Label loaded = e_.label();
    const Label checked = e_.label();
    e_.jump_if(bounds, Cond::equal, last_bound, e_.out_of_line([this, bounds, checked] {
      e_.mov(bag_end_, batch_end_);
      e_.add(bounds, 1);
      e_.jump(checked);
    }));
    e_.mov(bag_end_, e_.arg(offsetof(Args, bound_size)));
    e_.jump_if(bag_end_, Cond::not_equal, 4, e_.out_of_line([this, bounds, loaded] {
      e_.load(bag_end_, at(bounds), IndexType::int64);
      e_.add(bounds, 8);
      e_.jump(loaded);
    }));
    e_.load(bag_end_, at(bounds), IndexType::int32);
    e_.add(bounds, 4);
    e_.bind(loaded);
    if (spec_.bounds_are_lengths) e_.add(bag_end_, position_);
    e_.jump_if(bag_end_, Cond::below, position_, failed_);
    e_.jump_if(bag_end_, Cond::above, batch_end_, failed_);
    e_.bind(checked);
  }

  Gp bag_length() {
    e_.mov(rows_.scratch(), bag_end_);
    e_.sub(rows_.scratch(), position_);
    return rows_.scratch();
  }

  /// Makes the bag's first position address the first weight.
  void rebase_weights() {
    e_.jump_if(bag_length(), Cond::above, e_.arg(offsetof(Args, weight_count)), failed_);
    e_.address(weights_, at(position_) + 1);
    e_.apply(IntOp::mul, weights_, -std::int64_t{sizeof(float)});
    e_.add(weights_, e_.arg(offsetof(Args, weights)));
  }

  void pool_bag() {
    const std::size_t leading = (rules_.row.dim - 1) / slice_width_;
    const std::size_t leading_columns = leading * slice_width_;
    if (leading != 0) pool_leading_slices(leading);
    pool_slice({rules_.row.dim - leading_columns, rules_.row.bytes_of(leading_columns), true});
    if (leading != 0) e_.sub(out_, leading_columns * size_of(rules_.output.type));
    e_.add(out_, e_.arg(offsetof(Args, out_stride_bytes)));
  }

  void pool_leading_slices(std::size_t count) {
    const Mem bag_begin = e_.local();
    const Mem byte_offset = e_.local();
    const Gp next_offset = rows_.scratch();
    const std::size_t slice_bytes = rules_.row.bytes_of(slice_width_);
    const Label top = e_.label();
    e_.store(bag_begin, position_);
    e_.mov(next_offset, 0);
    e_.bind(top);
    e_.store(byte_offset, next_offset);
    pool_slice({slice_width_, byte_offset, false});
    e_.mov(position_, bag_begin);
    e_.add(out_, slice_width_ * size_of(rules_.output.type));
    e_.mov(next_offset, byte_offset);
    e_.add(next_offset, slice_bytes);
    e_.jump_if(next_offset, Cond::below, count * slice_bytes, top);
  }

  // The first row is dequantized straight into the sums. A bag of one, the commonest in many
  // models, therefore goes from there to the store.
  void pool_slice(const Slice& slice) {
    const Emitter::Scope scope(e_);
    const std::vector<Vec> sums = e_.vecs(ceil_div(slice.columns, e_.lanes()));
    const Label seek = e_.label();
    const Label summed = e_.label();
    const Label ready = e_.label();
    if (rules_.mode == Pooling::mean) e_.store(rows_.divisor(), bag_length());

    e_.bind(seek);
    e_.jump_if(position_, Cond::equal, bag_end_, e_.out_of_line([this, sums, ready] {
      for (const Vec sum : sums) e_.fill(sum, 0.0F);
      e_.jump(ready);
    }));
    rows_.next_row(slice, seek);
    take_first_row(slice, sums);
    if (rules_.mode != Pooling::none) {
      e_.jump_if(position_, Cond::equal, bag_end_, summed);
      if (rules_.mode != Pooling::max && rules_.order == ref::SumOrder::separate_biases) {
        e_.jump_if(bag_length(), Cond::above, ref::kCarryBlock,
                   e_.out_of_line([this, slice, sums, summed] {
                     take_long_bag(slice, sums);
                     e_.jump(summed);
                   }));
      }
      take_other_rows(slice, sums);
    }
    e_.bind(summed);
    if (rules_.mode == Pooling::mean) divide(sums);
    for (std::size_t i = 0; decoder_ && i < sums.size(); ++i) decoder_->restore_order(sums[i]);
    e_.bind(ready);
    store_output(e_, at(out_), sums, rules_.output, slice.columns);
  }

  void take_first_row(const Slice& slice, Sums sums) {
    const Emitter::Scope scope(e_);
    if (rules_.order == ref::SumOrder::fbgemm) {
      for (const Vec sum : sums) e_.fill(sum, 0.0F);
      return take_row(slice, sums);
    }
    if (rules_.row.quantized()) {
      const RowTerms terms = load_terms();
      const Vec bias = e_.spread(terms.bias);
      return for_codes(
          slice, [&](std::size_t i, Vec codes) { e_.fma(sums[i], codes, terms.scale, bias); });
    }
    const std::optional<Vec> weight = load_weight();
    for_floats(slice, [&](std::size_t i, Vec values) {
      if (weight) return e_.mul(sums[i], values, *weight);
      e_.copy(sums[i], values);
    });
  }

  void take_other_rows(const Slice& slice, Sums sums) {
    if (rules_.row.quantized() && rules_.mode != Pooling::max &&
        rules_.order == ref::SumOrder::separate_biases) {
      sum_with_separate_biases(slice, sums);
    } else {
      for_rows_until(bag_end_, slice, [&] { take_row(slice, sums); });
    }
  }

  /// Takes the rest of the bag as if it were several, each of ref::kCarryBlock lookups.
  void take_long_bag(const Slice& slice, Sums sums) {
    const Mem true_end = e_.local();
    const Label top = e_.label();
    const auto total = [&](std::size_t i) {
      return e_.spill_area() + i * e_.lanes() * sizeof(float);
    };
    const auto for_totals = [&](auto step) {
      const Emitter::Scope scope(e_);
      const Vec spare = e_.constant(-0.0F);
      for (std::size_t i = 0; i < sums.size(); ++i) step(sums[i], total(i), spare);
    };
    const auto store = [&](Mem mem, Vec value) {
      e_.store(mem, value, FloatType::float32, e_.lanes());
    };
    const auto load = [&](Vec value, Mem mem) {
      e_.load(value, mem, FloatType::float32, e_.lanes());
    };
    for_totals([&](Vec /*sum*/, Mem slot, Vec minus_zero) { store(slot, minus_zero); });
    e_.store(true_end, bag_end_);
    e_.bind(top);
    e_.address(bag_end_, at(position_) + ref::kCarryBlock);
    e_.apply(IntOp::min, bag_end_, true_end);
    take_other_rows(slice, sums);
    for_totals([&](Vec sum, Mem slot, Vec spare) {
      load(spare, slot);
      e_.add(spare, spare, sum);
      store(slot, spare);
      e_.fill(sum, -0.0F);
    });
    e_.jump_if(position_, Cond::below, true_end, top);
    for_totals([&](Vec sum, Mem slot, Vec /*spare*/) { load(sum, slot); });
  }

  void sum_with_separate_biases(const Slice& slice, Sums sums) {
    const Emitter::Scope scope(e_);
    const Gp block_end = e_.gp();
    Vec biases = e_.vec();
    const Label block = e_.label();
    e_.bind(block);
    e_.address(block_end, at(position_) + ref::kBiasBlock);
    e_.apply(IntOp::min, block_end, bag_end_);
    e_.fill(biases, -0.0F);  // The one value whose addition changes no bit.
    for_rows_until(block_end, slice, [&] {
      const RowTerms terms = load_terms();
      biases = decoder_->add_bias(biases, terms.bias);
      for_codes(slice,
                [&](std::size_t i, Vec codes) { e_.fma(sums[i], codes, terms.scale, sums[i]); });
    });
    const Vec total = e_.spread(biases);
    for (const Vec sum : sums) e_.add(sum, sum, total);
    e_.jump_if(position_, Cond::below, bag_end_, block);
  }

  void for_rows_until(Gp end, const Slice& slice, const std::function<void()>& take) {
    e_.hot_loop([&](Label top) {
      const Emitter::Scope scope(e_);
      const Label next = e_.label();
      rows_.next_row(slice, next);
      take();
      e_.bind(next);
      e_.jump_if(position_, Cond::below, end, top);
    });
  }

  /// Pools one row together with its bias.
  void take_row(const Slice& slice, Sums sums) {
    if (!rules_.row.quantized()) return take_floats(slice, sums);
    const RowTerms terms = load_terms();
    const Vec bias = e_.spread(terms.bias);
    for_codes(slice, [&](std::size_t i, Vec codes) {
      if (rules_.mode == Pooling::max) {
        e_.fma(codes, codes, terms.scale, bias);
        e_.maximum(sums[i], codes);
      } else {
        e_.add(sums[i], sums[i], bias);
        e_.fma(sums[i], codes, terms.scale, sums[i]);
      }
    });
  }

  void take_floats(const Slice& slice, Sums sums) {
    const std::optional<Vec> weight = load_weight();
    for_floats(slice, [&](std::size_t i, Vec values) {
      if (rules_.mode == Pooling::max) return e_.maximum(sums[i], values);
      if (weight) return e_.fma(sums[i], values, *weight, sums[i]);
      e_.add(sums[i], sums[i], values);
    });
  }

  void divide(Sums sums) {
    const Emitter::Scope scope(e_);
    const Vec factor = e_.vec();
    e_.mov(rows_.scratch(), rows_.divisor());
    e_.broadcast(factor, rows_.scratch());
    e_.div(factor, e_.constant(1.0F), factor);
    for (const Vec sum : sums) e_.mul(sum, sum, factor);
  }

  std::optional<Mem> weight_address() const {
    if (!spec_.weights) return std::nullopt;
    return at(weights_, position_, sizeof(float));
  }

  std::optional<Vec> load_weight() {
    if (!spec_.weights) return std::nullopt;
    const Vec weight = e_.vec();
    e_.broadcast(weight, *weight_address(), FloatType::float32);
    return weight;
  }

  RowTerms load_terms() { return decoder_->load_terms(rows_.terms(), weight_address()); }

  void for_codes(const Slice& slice, const UseVector& use) {
    const ref::RowGeometry& row = rules_.row;
    // The last slice may read on into a scale that follows it, which saves a partial load.
    const std::size_t readable = slice.is_last
                                     ? row.row_bytes - row.values_offset -
                                           static_cast<std::size_t>(slice.byte_offset.constant)
                                     : row.bytes_of(slice.columns);
    decoder_->decode(rows_.values(slice), slice.columns, readable, use);
  }

  void for_floats(const Slice& slice, const UseVector& use) {
    const Mem first = rows_.values(slice);
    const Vec values = e_.vec();
    for (std::size_t column = 0; column < slice.columns; column += e_.lanes()) {
      e_.load(values, first + rules_.row.bytes_of(column), rules_.row.float_type,
              std::min(e_.lanes(), slice.columns - column));
      use(column / e_.lanes(), values);
    }
  }

  Emitter& e_;
  const LookupSpec& spec_;
  const ref::PoolingRules& rules_;
  std::unique_ptr<RowDecoder> decoder_;  ///< Null for float rows.
  std::size_t slice_width_;
  Label failed_;
  RowWalker rows_;
  Gp position_;
  Gp bag_end_;
  Gp out_;
  Operand batch_end_;
  Gp weights_;
};

}  // namespace

KernelPtr lookup_kernel(Isa isa, const LookupSpec& spec) {
  return get_kernel<LookupGenerator>(facts_of(isa).base, "lookup", spec);
}

}  // namespace quantjit::jit
