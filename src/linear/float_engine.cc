#include "gemm/float/product.h"
#include "linear/blocked_engine.h"
#include "linear/weights.h"
#include "linear/widen_generator.h"

namespace quantjit {
namespace {

/// fp32 rows are read where they are; 16-bit ones are widened into the scratch memory first.
class FloatEngine final : public BlockedEngine {
 public:
  static_assert(kBlockRows <= FloatProduct::kMaxTiles * jit::kTileRows);

  FloatEngine(Isa isa, const LinearDesc& desc, std::span<const float> weights,
              std::vector<float> bias)
      : BlockedEngine(isa, desc.shape),
        row_bytes_(desc.shape.inputs * sizeof(float)),
        product_(isa, {.channels = desc.shape.inputs, .outputs = desc.shape.outputs}, weights,
                 float_type(desc.options.weight_type), std::move(bias), desc.epilogue()),
        widen_float16_(jit::widen_kernel(isa, {FloatType::float16, desc.shape.inputs})),
        widen_bfloat16_(jit::widen_kernel(isa, {FloatType::bfloat16, desc.shape.inputs})) {}

  std::size_t pass_scratch_size(std::size_t rows) const override { return rows * row_bytes_; }
  std::size_t packed_size() const override { return product_.packed_size(); }
  std::size_t panel_count() const override { return product_.panel_count(); }

  LinearWeights unpack() const override {
    FloatWeights stored = product_.unpack();
    return {std::move(stored.weights), std::move(stored.bias)};
  }

  LinearEnginePtr with_activation(const LinearDesc& desc) const override {
    auto copy = std::make_unique<FloatEngine>(*this);
    copy->product_.generate_kernels(isa(), desc.epilogue());
    return copy;
  }

  void prepare(const LinearCall& pass, std::size_t begin, std::size_t end) const override {
    if (pass.in_type == FloatType::float32) return;
    for (std::size_t row = begin; row < end; ++row) {
      const jit::WidenArgs args{pass.in + row * pass.in_stride_bytes,
                                pass.scratch + row * row_bytes_};
      (*(pass.in_type == FloatType::float16 ? widen_float16_ : widen_bfloat16_))(&args);
    }
  }

  void multiply(const LinearCall& pass, const OutputBlock& block) const override {
    const bool in_place = pass.in_type == FloatType::float32;
    const auto in = reinterpret_cast<std::uintptr_t>(in_place ? pass.in : pass.scratch);
    const auto out = reinterpret_cast<std::uintptr_t>(pass.out);
    const std::size_t in_stride = in_place ? pass.in_stride_bytes : row_bytes_;
    std::array<jit::TileTable, 2> tiles;  // NOLINT(*-member-init): the whole tiles, and the rest
    std::size_t count = 0;
    for (std::size_t first = block.first_row; first < block.end_row; ++count) {
      jit::TileTable& tile = tiles[count];
      tile.window = {0, 1, 1, 0, 0, 0};  // A single tap.
      first += set_strided_rows(tile, {in + first * in_stride, in_stride},
                                {out + first * pass.out_stride_bytes, pass.out_stride_bytes},
                                block.end_row - first);
    }
    product_.run(std::span(tiles).first(count), block.first_panel, block.end_panel);
  }

 private:
  std::size_t row_bytes_;
  FloatProduct product_;
  jit::KernelPtr widen_float16_;
  jit::KernelPtr widen_bfloat16_;
};

}  // namespace

LinearEnginePtr make_float_engine(Isa isa, const LinearDesc& desc, std::span<const float> weights,
                                  std::vector<float> bias) {
  return std::make_unique<FloatEngine>(isa, desc, weights, std::move(bias));
}

}  // namespace quantjit
