#include "linear/int8_engine.h"

#include "gemm/int8/panel_generator.h"

namespace quantjit {
namespace {

/// Every panel reads all of a block's codes, so they should stay in L2.
std::size_t rows_in_l2(std::size_t row_bytes) {
  const std::size_t rows =
      cpu_facts().l2_bytes / 2 / row_bytes / jit::kRowMultiple * jit::kRowMultiple;
  return std::clamp(rows, 2 * jit::kRowMultiple, BlockedEngine::kBlockRows);
}

}  // namespace

Int8Engine::Int8Engine(Isa isa, const LinearDesc& desc, PackedInt8Weights weights)
    : BlockedEngine(isa, desc.shape),
      weights_(std::move(weights)),
      activations_(isa, weights_.layout(), desc.epilogue().input_factor),
      block_rows_(rows_in_l2(weights_.layout().code_row_bytes())),
      out_size_(size_of(desc.options.output.type)),
      kernel_(panel_kernel(desc.options, 0)),
      last_kernel_(panel_kernel(desc.options, weights_.panels().last())) {}

jit::KernelPtr Int8Engine::panel_kernel(const LinearOptions& options, std::size_t panel) const {
  return jit::int8_kernel(isa(), {.layout = weights_.layout(),
                                  .columns = weights_.panels()[panel].columns,
                                  .exceeds_l2 = weights_.size() > cpu_facts().l2_bytes * 5 / 4,
                                  .activation = options.activation,
                                  .output = options.output});
}

LinearWeights Int8Engine::unpack() const {
  auto [weights, bias] = weights_.unpack();
  return {std::move(weights), std::move(bias)};
}

LinearEnginePtr Int8Engine::with_activation(const LinearDesc& desc) const {
  return std::make_unique<Int8Engine>(isa(), desc, weights_);
}

void Int8Engine::prepare(const LinearCall& pass, std::size_t begin, std::size_t end) const {
  activations_.quantize({pass.in, pass.in_stride_bytes, pass.in_type}, {pass.scratch, pass.rows},
                        begin, end);
}

void Int8Engine::multiply(const LinearCall& pass, const OutputBlock& block) const {
  alignas(kCacheLine) std::array<float, jit::kTileRows * jit::kMaxTileColumns>
      partial_sums;  // NOLINT(*-member-init)
  const Panels& panels = weights_.panels();
  jit::Int8Args args{.codes = activations_.codes({pass.scratch, pass.rows}, block.first_row),
                     .terms = activations_.terms({pass.scratch, pass.rows}, block.first_row),
                     .rows = block.end_row - block.first_row,
                     .panel = nullptr,
                     .out = nullptr,
                     .out_stride_bytes = pass.out_stride_bytes,
                     .partial_sums = partial_sums.data()};
  for (std::size_t panel = block.first_panel; panel < block.end_panel; ++panel) {
    args.panel = weights_.panel(panel);
    args.out =
        pass.out + block.first_row * pass.out_stride_bytes + panels[panel].first_column * out_size_;
    (*(panel == panels.last() ? last_kernel_ : kernel_))(&args);
  }
}

}  // namespace quantjit
