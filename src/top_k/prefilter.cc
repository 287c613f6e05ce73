#include "top_k/prefilter.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "top_k/bound.h"
#include "top_k/kernel/score_generator.h"

namespace quantjit {
namespace {

/// The product that is exact for any weights up to this magnitude.
const jit::Int8Product& product_for(Isa isa, const ref::RowGeometry& row, int top_weight) {
  const ref::QuantizedMatrix worst{
      .grouping = {jit::kInt8Step},
      .outputs = 1,
      .bits = 8,
      .top_activation = static_cast<int>(row.largest_code()),
      .codes = std::vector(jit::kInt8Step, static_cast<std::int8_t>(top_weight))};
  return jit::choose_int8_product(facts_of(isa), worst);
}

}  // namespace

std::unique_ptr<const Prefilter> Prefilter::create(Isa isa, const ref::RowGeometry& row) {
  if (!row.quantized() || row.dim > bound::kWidestRow) return nullptr;
#ifdef __x86_64__
  if (isa == Isa::amx) return make_amx_prefilter(row);
#endif
  return std::make_unique<Prefilter>(isa, row, jit::prefilter_kernel);
}

Prefilter::Prefilter(Isa isa, const ref::RowGeometry& row, MakeKernel make_kernel)
    : lanes_(facts_of(isa).lanes) {
  // Without a byte dot product, smaller weights let pairs of products be summed in 16 bits. That
  // gains more than the looser bound costs.
  if (product_for(isa, row, top_weight_).format().code_bytes != 1) top_weight_ = 64;
  spec_ = {row, &product_for(isa, row, top_weight_)};
  stage_ = jit::stage_kernel(isa, spec_);
  while (kernels_.size() < spec_.product->tile_vectors(facts_of(isa)))
    kernels_.push_back(make_kernel(isa, {row, spec_.product, kernels_.size() + 1}));
}

// The unit is the test of one pair.
bool Prefilter::pays(std::size_t rows, std::size_t queries, std::size_t pairs) const {
  constexpr std::size_t kCostToScore = 6;
  constexpr std::size_t kCostToStage = 4;
  return rows * (kCostToStage + round_up(queries, lanes_)) < pairs * kCostToScore;
}

std::size_t Prefilter::panel_bytes() const {
  return sizeof(jit::PanelTerms) + spec_.code_row_bytes() * panel_queries() + kCacheLine;
}

std::size_t Prefilter::vectors_of(const Panels& panels, std::size_t first) const {
  return std::min(kernels_.size(), ceil_div(panels.queries - first, lanes_));
}

Prefilter::Panels Prefilter::carve_panels(Carver& memory, std::size_t queries) const {
  return {memory.take<std::byte>(ceil_div(queries, panel_queries()) * panel_bytes()),
          memory.take<double>(queries), memory.take<std::int8_t>(spec_.row.dim)};
}

Prefilter::Workspace Prefilter::carve_workspace(Carver& memory, std::size_t queries) const {
  const std::size_t rows = round_up(SpanReader::span_rows(spec_.row), kListMultiple);
  const std::size_t panels = ceil_div(queries, panel_queries());
  return {memory.take<std::uint8_t>(rows * spec_.code_row_bytes()),
          memory.take<jit::RowTermPair>(rows), memory.take<float>(panels * panel_queries()),
          memory.take<std::uint64_t>(panels * kLongestSpan),
          memory.take<std::int32_t>(jit::kAmxRows * jit::kMaxTileColumns)};
}

void Prefilter::pack(const float* queries, std::size_t stride, const Panels& panels) const {
  std::memset(panels.packed, 0, ceil_div(panels.queries, panel_queries()) * panel_bytes());
  for (std::size_t i = 0; i < panels.queries; ++i) {
    const float* query = queries + i * stride;
    pack_query({query, spec_.row.dim}, query[jit::query_sum_index(spec_.row.dim)], panels, i);
  }
}

void Prefilter::pack_query(std::span<const float> query, float sum, const Panels& panels,
                           std::size_t index) const {
  float largest = 0;
  for (const float value : query) largest = std::max(largest, std::abs(value));
  const double inverse = panels.inverse_steps[index] = bound::inverse_step(largest, top_weight_);
  bound::Rounding rounding;
  const std::span weights(panels.weights, query.size());
  for (std::size_t i = 0; i < query.size(); ++i)
    weights[i] = static_cast<std::int8_t>(rounding.take(query[i], inverse));
  const std::size_t column = index % panel_queries();
  auto* panel =
      reinterpret_cast<jit::PanelTerms*>(panels.packed + index / panel_queries() * panel_bytes());
  panel->starts[column] =
      rounding.start(static_cast<unsigned>(query.size()),
                     static_cast<int>(spec_.row.largest_code())) +
      spec_.format().code_offset * std::accumulate(weights.begin(), weights.end(), 0);
  panel->scaled_sums[column] = bound::scaled_sum(sum, inverse);
  spec_.product->pack_column({query.size(), vectors_of(panels, index - column) * lanes_, 8}, column,
                             weights, reinterpret_cast<std::uint8_t*>(panel + 1));
}

bool Prefilter::test(const Panels& panels, const Workspace& workspace, const RowSpan& span,
                     const RowSpan& upcoming) const {
  constexpr std::size_t kStep = ref::kScoreLanes;
  const jit::StageArgs args{span.addresses.data(), round_up(span.count, kStep), workspace.codes,
                            workspace.terms};
  (*stage_)(&args);
  std::uint64_t flaws = 0;
  for (std::size_t first = 0; first < args.count; first += kStep) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kStep; ++i)
      flaws |= bound::flaws_of_row(std::bit_cast<std::uint64_t>(workspace.terms[first + i]));
  }
  if (flaws == 0) test_panels(panels, workspace, span.count, upcoming);
  return flaws == 0;
}

void Prefilter::test_panels(const Panels& panels, const Workspace& workspace, std::size_t count,
                            const RowSpan& upcoming) const {
  for (std::size_t i = 0, first = 0; first < panels.queries; ++i, first += panel_queries()) {
    const jit::PrefilterArgs args{
        .codes = workspace.codes,
        .terms = workspace.terms,
        .count = count,
        .panel = reinterpret_cast<const jit::PanelTerms*>(panels.packed + i * panel_bytes()),
        .offsets = workspace.offsets + first,
        .discarded = workspace.discarded + i * kLongestSpan,
        .upcoming = upcoming.addresses.data(),
        .sums = workspace.sums};
    (*kernels_[vectors_of(panels, first) - 1])(&args);
  }
}

}  // namespace quantjit
