#include <array>

#include "base/pages.h"
#include "linear/cpu_engine.h"
#include "linear/int8/activation_generator.h"
#include "linear/int8/packing.h"
#include "linear/int8/panel_generator.h"

namespace quantjit {
namespace {

/// Every panel reads all of a block's codes, so they should stay in L2.
std::size_t rows_in_l2(std::size_t row_bytes) {
  const std::size_t rows =
      cpu_facts().l2_bytes / 2 / row_bytes / jit::kRowMultiple * jit::kRowMultiple;
  return std::clamp(rows, 2 * jit::kRowMultiple, CpuLinearEngine::kBlockRows);
}

/// The scratch memory holds the codes of all the pass's rows, in whole row groups, then their
/// terms.
class Int8Engine final : public CpuLinearEngine {
 public:
  Int8Engine(const IsaFacts& isa, const LinearDesc& desc, const ref::QuantizedMatrix& weights,
             std::span<const float> bias)
      : CpuLinearEngine(isa.isa, desc.shape),
        layout_(jit::choose_layout(isa, weights)),
        code_row_bytes_(layout_.code_row_bytes()),
        term_row_bytes_(layout_.term_row_bytes()),
        block_rows_(rows_in_l2(code_row_bytes_)),
        input_factor_(desc.epilogue().input_factor),
        out_size_(size_of(desc.options.output.type)),
        panels_(weights.outputs, isa.lanes, layout_.product->tile_vectors(isa)),
        panel_bytes_(layout_.panel_bytes(panels_[0].width)),
        packed_(allocate_pages(packed_size())),
        kernel_(panel_kernel(isa.isa, desc.options, 0)),
        last_kernel_(panel_kernel(isa.isa, desc.options, panels_.last())) {
    for (const FloatType type : enumerators<FloatType>())
      quantizers_[static_cast<std::size_t>(type)] =
          jit::activation_quantizer(isa.isa, {type, layout_});
    for (std::size_t i = 0; i < panels_.count(); ++i)
      pack_panel(weights, bias, layout_, panels_[i], packed_.get() + i * panel_bytes_);
  }

  std::size_t block_rows() const override { return block_rows_; }
  std::size_t pass_scratch_size(std::size_t rows) const override {
    return terms_offset(rows) + rows * term_row_bytes_;
  }
  std::size_t packed_size() const override {
    return panels_.last() * panel_bytes_ + layout_.panel_bytes(panels_[panels_.last()].width);
  }
  std::size_t panel_count() const override { return panels_.count(); }

  LinearWeights unpack() const override {
    const std::size_t outputs = panels_.outputs();
    ref::QuantizedMatrix weights{layout_.grouping, outputs, layout_.bits, layout_.top_activation};
    weights.codes.resize(outputs * layout_.grouping.inputs);
    weights.scales.resize(outputs * layout_.grouping.weight_groups());
    weights.zero_points.resize(layout_.has_zero_points ? weights.scales.size() : 0);
    std::vector<float> bias(outputs);
    for (std::size_t i = 0; i < panels_.count(); ++i)
      unpack_panel(packed_.get() + i * panel_bytes_, layout_, panels_[i], weights, bias);
    return {std::move(weights), std::move(bias)};
  }

  LinearEnginePtr with_activation(const LinearDesc& desc) const override {
    auto copy = std::make_unique<Int8Engine>(*this);
    copy->kernel_ = panel_kernel(isa(), desc.options, 0);
    copy->last_kernel_ = panel_kernel(isa(), desc.options, panels_.last());
    return copy;
  }

  void prepare(const LinearCall& pass, std::size_t begin, std::size_t end) const override {
    const jit::Kernel& quantize = *quantizers_[static_cast<std::size_t>(pass.in_type)];
    std::byte* terms = pass.scratch + terms_offset(pass.rows);
    for (std::size_t row = begin; row < end; ++row) {
      const std::size_t within_group = row & (layout_.format().row_group - 1);
      const jit::ActivationArgs args{.in = pass.in + row * pass.in_stride_bytes,
                                     .codes = pass.scratch +
                                              (row - within_group) * code_row_bytes_ +
                                              within_group * layout_.format().depth,
                                     .terms = terms + row * term_row_bytes_,
                                     .input_factor = input_factor_};
      quantize(&args);
    }
  }

  void multiply(const LinearCall& pass, const OutputBlock& block) const override {
    alignas(kCacheLine) std::array<float, jit::kTileRows * jit::kMaxTileColumns>
        partial_sums;  // NOLINT(*-member-init)
    jit::Int8Args args{
        .codes = pass.scratch + block.first_row * code_row_bytes_,
        .terms = pass.scratch + terms_offset(pass.rows) + block.first_row * term_row_bytes_,
        .rows = block.end_row - block.first_row,
        .panel = nullptr,
        .out = nullptr,
        .out_stride_bytes = pass.out_stride_bytes,
        .partial_sums = partial_sums.data()};
    for (std::size_t panel = block.first_panel; panel < block.end_panel; ++panel) {
      args.panel = packed_.get() + panel * panel_bytes_;
      args.out = pass.out + block.first_row * pass.out_stride_bytes +
                 panels_[panel].first_column * out_size_;
      (*(panel == panels_.last() ? last_kernel_ : kernel_))(&args);
    }
  }

 private:
  jit::KernelPtr panel_kernel(Isa isa, const LinearOptions& options, std::size_t panel) const {
    return jit::int8_kernel(isa, {.layout = layout_,
                                  .columns = panels_[panel].columns,
                                  .exceeds_l2 = packed_size() > cpu_facts().l2_bytes * 5 / 4,
                                  .activation = options.activation,
                                  .output = options.output});
  }

  std::size_t terms_offset(std::size_t rows) const {
    const std::size_t mask = layout_.format().row_group - 1;
    return ((rows + mask) & ~mask) * code_row_bytes_;
  }

  jit::Int8Layout layout_;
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
  std::array<jit::KernelPtr, kSpellings<FloatType>.size()> quantizers_;  ///< By input type.
};

}  // namespace

LinearEnginePtr make_int8_engine(Isa isa, const LinearDesc& desc,
                                 const ref::QuantizedMatrix& weights, std::span<const float> bias) {
  return std::make_unique<Int8Engine>(facts_of(isa), desc, weights, bias);
}

}  // namespace quantjit
