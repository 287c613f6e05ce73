#include <array>

#include "jit/activation_generator.h"
#include "jit/dot_generator.h"
#include "linear/dot_packing.h"
#include "linear/engine.h"
#include "linear/panels.h"
#include "pages.h"

namespace quantjit {
namespace {

/// The cross terms cost a little for each segment and for each row, which small layers would
/// notice.
jit::DotFormat format_for(Isa isa, const ref::QuantizedMatrix& weights) {
  jit::DotFormat format = jit::dot_format(isa);
  if (weights.grouping.segment() < 128 || weights.outputs < 48) format.is_crossed = false;
  return format;
}

/// Every panel reads all of a block's codes, so they should stay in L2.
std::size_t rows_in_l2(std::size_t row_bytes) {
  const std::size_t rows =
      cpu_facts().l2_bytes / 2 / row_bytes / jit::kRowMultiple * jit::kRowMultiple;
  return std::clamp(rows, 2 * jit::kRowMultiple, LinearEngine::kBlockRows);
}

/// The scratch memory holds all rows' codes, and then their terms.
class QuantizedEngine final : public LinearEngine {
 public:
  QuantizedEngine(Isa isa, const ref::QuantizedMatrix& weights, std::span<const float> bias,
                  const ref::Epilogue& epilogue)
      : layout_{weights.grouping, weights.bits, !weights.zero_points.empty(),
                format_for(isa, weights)},
        code_row_bytes_(layout_.code_row_bytes()),
        term_row_bytes_(layout_.term_row_bytes()),
        block_rows_(rows_in_l2(code_row_bytes_)),
        input_factor_(epilogue.input_factor),
        out_size_(size_of(epilogue.output.type)),
        panels_(isa, weights.outputs),
        panel_bytes_(layout_.panel_bytes(panels_.width(0))),
        packed_(allocate_pages(packed_size())) {
    const bool is_far = packed_size() > cpu_facts().l2_bytes * 5 / 4;
    kernel_ = jit::dot_kernel(isa, layout_, {panels_.columns(0), is_far}, epilogue);
    last_kernel_ =
        jit::dot_kernel(isa, layout_, {panels_.columns(panels_.last()), is_far}, epilogue);
    for (std::size_t i = 0; i < quantizers_.size(); ++i) {
      quantizers_[i] = jit::activation_quantizer(isa, static_cast<FloatType>(i), layout_);
    }
    for (std::size_t i = 0; i < panels_.count(); ++i) {
      pack_dot_panel(weights, bias, layout_, columns_of(i), packed_.get() + i * panel_bytes_);
    }
  }

  std::size_t block_rows() const override { return block_rows_; }
  std::size_t scratch_size(std::size_t rows) const override {
    return terms_offset(rows) + rows * term_row_bytes_;
  }
  std::size_t packed_size() const override {
    return panels_.last() * panel_bytes_ + layout_.panel_bytes(panels_.width(panels_.last()));
  }
  std::size_t panel_count() const override { return panels_.count(); }

  LinearWeights unpack() const override {
    const std::size_t outputs = panels_.outputs();
    ref::QuantizedMatrix weights{layout_.grouping, outputs, layout_.bits};
    weights.codes.resize(outputs * layout_.grouping.inputs);
    weights.scales.resize(outputs * layout_.grouping.weight_groups());
    weights.zero_points.resize(layout_.has_zero_points ? weights.scales.size() : 0);
    std::vector<float> bias(outputs);
    for (std::size_t i = 0; i < panels_.count(); ++i)
      unpack_dot_panel(packed_.get() + i * panel_bytes_, layout_, columns_of(i), weights, bias);
    return {std::move(weights), std::move(bias)};
  }

  void prepare(const RowBatch& batch, std::size_t begin, std::size_t end) const override {
    const jit::Kernel& quantize = *quantizers_[static_cast<std::size_t>(batch.in_type)];
    std::byte* terms = batch.scratch + terms_offset(batch.rows);
    for (std::size_t row = begin; row < end; ++row) {
      const std::size_t within_group = row & (layout_.format.row_group - 1);
      const jit::ActivationArgs args{.in = batch.in + row * batch.in_stride_bytes,
                                     .out = batch.scratch + (row - within_group) * code_row_bytes_ +
                                            within_group * layout_.format.depth,
                                     .terms = terms + row * term_row_bytes_,
                                     .input_factor = input_factor_};
      quantize(&args);
    }
  }

  void multiply(const RowBatch& batch, const OutputBlock& block) const override {
    alignas(kCacheLine) std::array<float, jit::kTileRows * jit::kMaxTileColumns>
        partial_sums;  // NOLINT(*-member-init)
    jit::DotArgs args{
        .codes = batch.scratch + block.first_row * code_row_bytes_,
        .terms = batch.scratch + terms_offset(batch.rows) + block.first_row * term_row_bytes_,
        .rows = block.end_row - block.first_row,
        .panel = nullptr,
        .out = nullptr,
        .out_stride_bytes = batch.out_stride_bytes,
        .partial_sums = partial_sums.data()};
    for (std::size_t panel = block.first_panel; panel < block.end_panel; ++panel) {
      args.panel = packed_.get() + panel * panel_bytes_;
      args.out = batch.out + block.first_row * batch.out_stride_bytes +
                 panels_.first_column(panel) * out_size_;
      (*(panel == panels_.last() ? last_kernel_ : kernel_))(&args);
    }
  }

 private:
  PanelColumns columns_of(std::size_t panel) const {
    return {panels_.first_column(panel), panels_.columns(panel), panels_.width(panel)};
  }

  /// Leaves room for a last row's partner in a row group of two.
  std::size_t terms_offset(std::size_t rows) const { return round_up(rows, 2) * code_row_bytes_; }

  jit::DotLayout layout_;
  std::size_t code_row_bytes_;
  std::size_t term_row_bytes_;
  std::size_t block_rows_;
  float input_factor_;
  std::size_t out_size_;
  Panels panels_;
  std::size_t panel_bytes_;
  std::shared_ptr<std::uint8_t> packed_;
  jit::KernelPtr kernel_;
  jit::KernelPtr last_kernel_;
  std::array<jit::KernelPtr, 3> quantizers_;  ///< By input type.
};

}  // namespace

EnginePtr quantized_engine(Isa isa, const ref::QuantizedMatrix& weights,
                           std::span<const float> bias, const ref::Epilogue& epilogue) {
  return std::make_unique<QuantizedEngine>(isa, weights, bias, epilogue);
}

}  // namespace quantjit
