#include "jit/activation_generator.h"
#include "linear/engine.h"
#include "linear/float_product.h"

namespace quantjit {
namespace {

/// fp32 rows are read where they are; 16-bit ones are widened into the scratch memory first.
class FloatEngine final : public LinearEngine {
 public:
  static_assert(kBlockRows <= FloatProduct::kMaxTiles * jit::kTileRows);

  FloatEngine(Isa isa, const FloatProduct::Shape& shape, std::span<const float> weights,
              FloatType weight_type, std::vector<float> bias, const ref::Epilogue& epilogue)
      : row_bytes_(shape.channels * sizeof(float)),
        product_(isa, shape, weights, weight_type, std::move(bias), epilogue),
        widen_float16_(jit::activation_widener(isa, FloatType::float16, shape.channels)),
        widen_bfloat16_(jit::activation_widener(isa, FloatType::bfloat16, shape.channels)) {}

  std::size_t scratch_size(std::size_t rows) const override { return rows * row_bytes_; }
  std::size_t packed_size() const override { return product_.packed_size(); }
  std::size_t panel_count() const override { return product_.panel_count(); }

  LinearWeights unpack() const override {
    FloatWeights stored = product_.unpack();
    return {std::move(stored.weights), std::move(stored.bias)};
  }

  void prepare(const RowBatch& batch, std::size_t begin, std::size_t end) const override {
    if (batch.in_type == FloatType::float32) return;
    for (std::size_t row = begin; row < end; ++row) {
      const jit::ActivationArgs args{batch.in + row * batch.in_stride_bytes,
                                     batch.scratch + row * row_bytes_};
      (*(batch.in_type == FloatType::float16 ? widen_float16_ : widen_bfloat16_))(&args);
    }
  }

  void multiply(const RowBatch& batch, const OutputBlock& block) const override {
    const bool in_place = batch.in_type == FloatType::float32;
    const auto in = reinterpret_cast<std::uintptr_t>(in_place ? batch.in : batch.scratch);
    const auto out = reinterpret_cast<std::uintptr_t>(batch.out);
    const std::size_t in_stride = in_place ? batch.in_stride_bytes : row_bytes_;
    std::array<jit::TileTable, 2> tiles;  // NOLINT(*-member-init): the whole tiles, and the rest
    std::size_t count = 0;
    for (std::size_t first = block.first_row; first < block.end_row; ++count) {
      jit::TileTable& tile = tiles[count];
      tile.window = {0, 1, 1, 0, 0, 0};
      first += set_strided_rows(tile, {in + first * in_stride, in_stride},
                                {out + first * batch.out_stride_bytes, batch.out_stride_bytes},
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

EnginePtr float_engine(Isa isa, std::span<const float> weights, FloatType weight_type,
                       std::vector<float> bias, const ref::Epilogue& epilogue) {
  const FloatProduct::Shape shape{.channels = weights.size() / bias.size(), .outputs = bias.size()};
  return std::make_unique<FloatEngine>(isa, shape, weights, weight_type, std::move(bias), epilogue);
}

}  // namespace quantjit
