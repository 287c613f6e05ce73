#include "embedding/kernel/bag_pooler.h"

#include <limits>

#include "base/checks.h"
#include "jit/output_stage.h"

namespace quantjit::jit {

std::size_t BagPooler::max_vectors(const Emitter& e, const ref::PoolingRules& rules) {
  return e.free_vecs() - (rules.mode == Pooling::max ? 7 : 4);
}

BagPooler::BagPooler(Emitter& e, const ref::PoolingRules& rules, const Decoders& decoders,
                     RowWalker& rows, const BagRegisters& bag, const SliceRun& run)
    : e_(e),
      rules_(rules),
      decoder_(decoders.codes.get()),
      float8_(decoders.float8.get()),
      rows_(rows),
      position_(rows.position()),
      bag_(bag),
      run_(run),
      vectors_(ceil_div(run.columns, e.lanes())) {}

void BagPooler::pool_one_lookup() {
  const Emitter::Scope scope(e_);
  const std::vector<Vec> sums = e_.vecs(vectors_);
  const Label ready = e_.label();
  take_first_row(zeros_then(sums, ready), sums);
  // Dividing by one changes only a subnormal that was copied, and only under flush-to-zero.
  if (rules_.mode == Pooling::mean && decoder_ == nullptr) {
    const Emitter::Scope constant(e_);
    scale_by(e_.constant(1.0F), sums);
  }
  restore_order(sums);
  e_.bind(ready);
  store(sums);
}

void BagPooler::pool_bag() {
  const Emitter::Scope scope(e_);
  const std::vector<Vec> sums = e_.vecs(vectors_);
  const Label seek = e_.label();
  const Label summed = e_.label();
  const Label ready = e_.label();
  if (rules_.mode == Pooling::mean) e_.store(rows_.divisor(), bag_length());

  e_.bind(seek);
  e_.jump_if(position_, Cond::equal, bag_.end, zeros_then(sums, ready));
  take_first_row(seek, sums);
  e_.jump_if(position_, Cond::equal, bag_.end, summed);
  if (rules_.mode != Pooling::max && rules_.order == ref::SumOrder::separate_biases) {
    e_.jump_if(bag_length(), Cond::above, ref::kCarryBlock,
               e_.out_of_line([self = *this, sums, summed]() mutable {
                 self.take_long_bag(sums);
                 self.e_.jump(summed);
               }));
  }
  take_other_rows(sums);
  e_.bind(summed);
  if (rules_.mode == Pooling::mean) divide(sums);
  restore_order(sums);
  e_.bind(ready);
  store(sums);
}

/// The path for a bag without rows.
Label BagPooler::zeros_then(const std::vector<Vec>& sums, Label next) {
  return e_.out_of_line([&e = e_, sums, next] {
    for (const Vec sum : sums) e.fill(sum, 0.0F);
    e.jump(next);
  });
}

// The first row goes straight into the sums. FBGEMM adds it to zeros, which turns -0 into +0.
void BagPooler::take_first_row(Label no_row, Sums sums) {
  const Emitter::Scope scope(e_);
  const RowAddress row = rows_.next_row(run_, no_row);
  const bool starts_from_zero = rules_.order == ref::SumOrder::fbgemm;
  if (decoder_ != nullptr) {
    const RowTerms terms = decoder_->load_terms(row.terms, weight_address());
    const Vec bias = e_.spread(terms.bias);
    if (starts_from_zero) {
      e_.fill(sums[0], 0.0F);
      e_.add(bias, sums[0], bias);
    }
    return decoder_->dequantize(codes_of(row), {terms.scale, bias}, sums);
  }
  if (starts_from_zero) {
    for (const Vec sum : sums) e_.fill(sum, 0.0F);
    return take_floats(row, sums);
  }
  for (std::size_t i = 0; i < sums.size(); i += vectors_at(i))
    load_floats(sums.subspan(i, vectors_at(i)), row, i);
  if (const std::optional<Vec> weight = load_weight()) scale_by(*weight, sums);
}

void BagPooler::take_other_rows(Sums sums) {
  if (decoder_ == nullptr) {
    for_rows_until(bag_.end, [&](const RowAddress& row) { take_floats(row, sums); });
  } else if (rules_.mode == Pooling::max || rules_.order == ref::SumOrder::fbgemm) {
    for_rows_until(bag_.end, [&](const RowAddress& row) { take_codes(row, sums); });
  } else {
    sum_with_separate_biases(sums);
  }
}

/// Takes the rest of the bag as if it were several, each of ref::kCarryBlock lookups.
void BagPooler::take_long_bag(Sums sums) {
  const Mem true_end = e_.local();
  const Label top = e_.label();
  const auto for_totals = [&](auto step) {
    const Emitter::Scope scope(e_);
    const Vec spare = e_.constant(-0.0F);
    for (std::size_t i = 0; i < sums.size(); ++i)
      step(sums[i], e_.spill_area() + i * e_.lanes() * sizeof(float), spare);
  };
  const auto store = [&](Mem mem, Vec value) {
    e_.store(mem, value, FloatType::float32, e_.lanes());
  };
  const auto load = [&](Vec value, Mem mem) {
    e_.load(value, mem, FloatType::float32, e_.lanes());
  };
  for_totals([&](Vec /*sum*/, Mem total, Vec minus_zero) { store(total, minus_zero); });
  e_.store(true_end, bag_.end);
  e_.bind(top);
  e_.address(bag_.end, at(position_) + ref::kCarryBlock);
  e_.apply(IntOp::min, bag_.end, true_end);
  take_other_rows(sums);
  for_totals([&](Vec sum, Mem total, Vec spare) {
    load(spare, total);
    e_.add(spare, spare, sum);
    store(total, spare);
    e_.fill(sum, -0.0F);
  });
  e_.jump_if(position_, Cond::below, true_end, top);
  for_totals([&](Vec sum, Mem total, Vec /*spare*/) { load(sum, total); });
}

void BagPooler::sum_with_separate_biases(Sums sums) {
  const Emitter::Scope scope(e_);
  const Gp block_end = e_.gp();
  Vec biases = e_.vec();
  const Label block = e_.label();
  e_.bind(block);
  e_.address(block_end, at(position_) + ref::kBiasBlock);
  e_.apply(IntOp::min, block_end, bag_.end);
  e_.fill(biases, -0.0F);  // The one value whose addition changes no bit.
  for_rows_until(block_end, [&](const RowAddress& row) {
    const RowTerms terms = decoder_->load_scale_and_add_bias(row.terms, weight_address(), biases);
    biases = terms.bias;
    decoder_->decode(codes_of(row), [&](std::size_t i, Vec codes) {
      e_.fma(sums[i], codes, terms.scale, sums[i]);
    });
  });
  const Vec total = e_.spread(biases);
  for (const Vec sum : sums) e_.add(sum, sum, total);
  e_.jump_if(position_, Cond::below, bag_.end, block);
}

void BagPooler::for_rows_until(Gp end, const std::function<void(const RowAddress&)>& take) {
  e_.hot_loop([&](Label top) {
    const Emitter::Scope scope(e_);
    const Label next = e_.label();
    take(rows_.next_row(run_, next));
    e_.bind(next);
    e_.jump_if(position_, Cond::below, end, top);
  });
}

/// Pools one quantized row together with its bias.
void BagPooler::take_codes(const RowAddress& row, Sums sums) {
  const RowTerms terms = decoder_->load_terms(row.terms, weight_address());
  const Vec bias = e_.spread(terms.bias);
  decoder_->decode(codes_of(row), [&](std::size_t i, Vec codes) {
    if (rules_.mode == Pooling::max) {
      e_.fma(codes, codes, terms.scale, bias);
      e_.maximum(sums[i], codes);
    } else {
      e_.add(sums[i], sums[i], bias);
      e_.fma(sums[i], codes, terms.scale, sums[i]);
    }
  });
}

void BagPooler::take_floats(const RowAddress& row, Sums sums) {
  const std::optional<Vec> weight = load_weight();
  for (std::size_t first = 0; first < sums.size(); first += vectors_at(first)) {
    const Emitter::Scope scope(e_);
    const std::vector<Vec> values = e_.vecs(vectors_at(first));
    load_floats(values, row, first);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Vec sum = sums[first + i];
      if (rules_.mode == Pooling::max) {
        e_.maximum(sum, values[i]);
      } else if (weight) {
        e_.fma(sum, values[i], *weight, sum);
      } else {
        e_.add(sum, sum, values[i]);
      }
    }
  }
}

void BagPooler::scale_by(Vec factor, Sums sums) {
  for (const Vec sum : sums) e_.mul(sum, sum, factor);
}

void BagPooler::divide(Sums sums) {
  const Emitter::Scope scope(e_);
  const Vec factor = e_.vec();
  e_.mov(rows_.scratch(), rows_.divisor());
  e_.broadcast(factor, rows_.scratch());
  e_.div(factor, e_.constant(1.0F), factor);
  scale_by(factor, sums);
}

void BagPooler::restore_order(Sums sums) {
  if (decoder_ == nullptr) return;
  for (const Vec sum : sums) decoder_->restore_order(sum);
}

void BagPooler::store(Sums sums) {
  for (std::size_t i = 0; rules_.has_fbgemm_bfloat16 && i < sums.size(); ++i)
    round_ties_away(sums[i]);
  store_output(e_, at(bag_.out), sums, rules_.output, run_.columns);
}

// The addition could carry a NaN's payload into its sign, so a NaN is put back afterwards.
void BagPooler::round_ties_away(Vec value) {
  const Emitter::Scope scope(e_);
  const Vec nan_or_least = e_.vec();
  e_.copy(nan_or_least, value);
  {
    const Emitter::Scope constants(e_);
    const Vec constant = e_.constant(-std::numeric_limits<float>::infinity());
    e_.at_most(nan_or_least, constant);
    e_.fill(constant, std::array{0x8000U});
    e_.apply(VecOp::add_ints, value, value, constant);
    e_.fill(constant, std::array{0xffff0000U});
    e_.apply(VecOp::and_bits, value, value, constant);
  }
  e_.maximum(value, nan_or_least);
}

Gp BagPooler::bag_length() {
  e_.mov(rows_.scratch(), bag_.end);
  e_.sub(rows_.scratch(), position_);
  return rows_.scratch();
}

std::optional<Mem> BagPooler::weight_address() const {
  if (!bag_.weights) return std::nullopt;
  return at(*bag_.weights, position_, sizeof(float));
}

std::optional<Vec> BagPooler::load_weight() {
  const std::optional<Mem> address = weight_address();
  if (!address) return std::nullopt;
  const Vec weight = e_.vec();
  e_.broadcast(weight, *address, FloatType::float32);
  return weight;
}

// A slice may read on to the end of the row, which saves a partial load where a scale follows.
Codes BagPooler::codes_of(const RowAddress& row) const {
  const ref::RowGeometry& geometry = rules_.row;
  const std::size_t rest =
      geometry.row_bytes - geometry.values_offset - geometry.bytes_of(run_.first_column);
  return {row.values, run_.columns, run_.passes == 1 ? rest : geometry.bytes_of(run_.columns)};
}

std::size_t BagPooler::vectors_at(std::size_t first) const {
  return float8_ != nullptr ? std::min(Float8Decoder::kVectors, vectors_ - first) : 1;
}

void BagPooler::load_floats(Sums values, const RowAddress& row, std::size_t first) {
  const std::size_t column = first * e_.lanes();
  const Mem source = row.values + rules_.row.bytes_of(column);
  const std::size_t count = std::min(values.size() * e_.lanes(), run_.columns - column);
  if (float8_ != nullptr) return float8_->load(values, source, count);
  e_.load(values[0], source, rules_.row.float_type, count);
}

}  // namespace quantjit::jit
