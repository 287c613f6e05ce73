#include "gemm/int8/x86/amx_epilogue.h"

#include "jit/output_stage.h"

namespace quantjit::jit {
namespace {

constexpr std::size_t kSumRowBytes = kAmxBlockColumns * sizeof(std::int32_t);
constexpr std::size_t kSumsToTotals = offsetof(AmxWorkspace, totals) - offsetof(AmxWorkspace, sums);

}  // namespace

AmxEpilogue::AmxEpilogue(Emitter& e, const AmxKernelSpec& spec)
    : e_(e),
      spec_(spec),
      layout_(spec.layout),
      vectors_(ceil_div(spec.columns, e.lanes())),
      sums_(e.gp(0)),
      terms_(e.gp()),
      out_(e.gp()),
      end_(e.local()),
      column_sums_(e.vecs(vectors_)),
      zero_points_(e.vecs(vectors_)),
      scales_(e.vecs(vectors_)),
      biases_(e.vecs(vectors_)) {
  e.store(end_, sums_);
}

Mem AmxEpilogue::start_sums() {
  e_.mov(sums_, e_.arg(offsetof(AmxArgs, workspace)));
  e_.add(sums_, offsetof(AmxWorkspace, sums));
  return at(sums_);
}

void AmxEpilogue::aim_at_rows(Mem terms, Mem out) {
  const Gp end = terms_;
  e_.mov(end, e_.arg(offsetof(AmxArgs, rows)));
  e_.apply(IntOp::mul, end, kSumRowBytes);
  e_.add(end, sums_);
  e_.store(end_, end);
  e_.mov(terms_, terms);
  e_.mov(out_, out);
}

void AmxEpilogue::load_floats(std::span<const Vec> columns, Mem first) {
  for (std::size_t i = 0; i < vectors_; ++i)
    e_.load(columns[i], first + i * e_.lanes() * sizeof(float), FloatType::float32, e_.lanes());
}

void AmxEpilogue::load_scales_and_biases(Gp weights) {
  if (!layout_.has_group_scales()) load_floats(scales_, at(weights));
  load_floats(biases_, at(weights) + layout_.bias_offset(vectors_ * e_.lanes()));
}

void AmxEpilogue::enqueue(Gp weights, std::size_t inputs, Mem terms, Mem out) {
  aim_at_rows(terms, out);
  const std::size_t width = vectors_ * e_.lanes();
  const Mem segment = at(weights) + (0 - layout_.segment_bytes(inputs, width));
  for (std::size_t i = 0; i < vectors_; ++i) {
    const std::size_t column = i * e_.lanes();
    const std::size_t size = layout_.column_sum_bytes();
    e_.load_ints(column_sums_[i], segment + column * size, size);
    if (layout_.has_zero_points)
      e_.load_ints(zero_points_[i], segment + layout_.zero_points_offset(width) + column, 1);
  }
  if (layout_.has_group_scales()) load_floats(scales_, segment + layout_.scales_offset(width));
  if (!has_segments()) load_scales_and_biases(weights);
}

void AmxEpilogue::for_waiting_rows(std::size_t count,
                                   const std::function<void(std::span<const Vec>)>& body) {
  const Label done = e_.label();
  e_.repeat(count, [&] {
    e_.jump_if(sums_, Cond::equal, end_, done);
    body(e_.vecs(vectors_));
    e_.add(sums_, kSumRowBytes);
    e_.add(terms_, layout_.term_row_bytes());
  });
  e_.bind(done);
}

void AmxEpilogue::take_rows(std::size_t count) {
  for_waiting_rows(count, [&](std::span<const Vec> values) {
    load_floats(values, at(sums_));
    add_term(values, column_sums_, offsetof(SegmentTerms, zero_point));
    if (layout_.has_zero_points) add_term(values, zero_points_, offsetof(SegmentTerms, code_sum));
    scale_sums(values);
    if (!has_segments()) store_results(values, at(terms_) + sizeof(SegmentTerms));
  });
}

// See SegmentTerms.
void AmxEpilogue::add_term(std::span<const Vec> sums, std::span<const Vec> columns,
                           std::size_t row_field) {
  const Emitter::Scope scope(e_);
  const Vec row_value = e_.vec();
  const Vec product = e_.vec();
  e_.broadcast(row_value, at(terms_) + row_field, FloatType::float32);
  for (std::size_t i = 0; i < vectors_; ++i) {
    e_.apply(VecOp::mul_ints, product, columns[i], row_value);
    e_.apply(VecOp::add_ints, sums[i], sums[i], product);
  }
}

void AmxEpilogue::scale_sums(std::span<const Vec> values) {
  const Emitter::Scope scope(e_);
  const Vec row_scale = e_.vec();
  const Vec total = e_.vec();
  e_.broadcast(row_scale, at(terms_) + offsetof(SegmentTerms, scale), FloatType::float32);
  for (std::size_t i = 0; i < vectors_; ++i) {
    const Vec last_factor = layout_.has_group_scales() ? scales_[i] : row_scale;
    e_.ints_to_floats(values[i], values[i]);
    if (layout_.has_group_scales()) e_.mul(values[i], values[i], row_scale);
    if (!has_segments()) {
      e_.mul(values[i], values[i], last_factor);
      continue;
    }
    const Mem place = at(sums_) + kSumsToTotals + i * e_.lanes() * sizeof(float);
    e_.load(total, place, FloatType::float32, e_.lanes());
    e_.fma(total, values[i], last_factor, total);
    e_.store(place, total, FloatType::float32, e_.lanes());
  }
}

void AmxEpilogue::store_results(std::span<const Vec> values, Mem factor) {
  const Vec row_factor = e_.vec();
  e_.broadcast(row_factor, factor, FloatType::float32);
  for (std::size_t i = 0; i < vectors_; ++i) {
    if (!layout_.has_group_scales()) e_.mul(values[i], values[i], scales_[i]);
    e_.fma(values[i], values[i], row_factor, biases_[i]);
  }
  activate(e_, values, spec_.activation);
  store_output(e_, at(out_), values, spec_.output, spec_.columns);
  e_.add(out_, e_.arg(offsetof(AmxArgs, out_stride_bytes)));
}

void AmxEpilogue::clear_totals() {
  const Emitter::Scope scope(e_);
  const Vec minus_zero = e_.constant(-0.0F);
  const Gp row = e_.gp(e_.arg(offsetof(AmxArgs, workspace)));
  e_.repeat(kTiledRows, [&] {
    for (std::size_t i = 0; i < vectors_; ++i) {
      e_.store(at(row) + offsetof(AmxWorkspace, totals) + i * e_.lanes() * sizeof(float),
               minus_zero, FloatType::float32, e_.lanes());
    }
    e_.add(row, kSumRowBytes);
  });
}

void AmxEpilogue::store_totals(Gp weights, Mem factors, Mem out) {
  take_rows(kTiledRows);
  start_sums();
  aim_at_rows(factors, out);
  load_scales_and_biases(weights);
  for_waiting_rows(kTiledRows, [&](std::span<const Vec> values) {
    load_floats(values, at(sums_) + kSumsToTotals);
    store_results(values, at(terms_));
  });
}

}  // namespace quantjit::jit
