#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gemm/float/tile_generator.h"
#include "gemm/panels.h"

namespace quantjit {

/// A layer's weights and bias in the order in which the caller gave them.
struct FloatWeights {
  std::vector<float> weights;
  std::vector<float> bias;
};

struct StridedRows {
  std::uintptr_t first;
  std::size_t stride;
};

/// Fills in a table, except for its window, for `count` evenly spaced rows. It takes as many whole
/// tiles of `rows` rows as fit, or one smaller tile if none does. Returns the number of rows taken.
inline std::size_t set_strided_rows(jit::TileTable& table, StridedRows in, StridedRows out,
                                    std::size_t count, std::size_t rows = jit::kTileRows) {
  table.rows = std::min(rows, count);
  table.repeats = count / table.rows;
  table.in_step = table.rows * in.stride;
  table.out_step = table.rows * out.stride;
  for (std::size_t i = 0; i < table.rows; ++i) {
    table.in[i] = in.first + i * in.stride;
    table.out[i] = out.first + i * out.stride;
  }
  return table.repeats * table.rows;
}

/// Packed float weights with their kernels: the part that linear layers and convolutions share.
class FloatProduct {
 public:
  static constexpr std::size_t kMaxTiles = 16;

  /// A convolution's groups lie side by side in the input and in the output.
  struct Shape {
    std::size_t channels;  ///< Per group, as are the outputs.
    std::size_t outputs;
    std::size_t taps = 1;
    std::size_t groups = 1;
    /// For a depthwise filter, which counts as one group with one channel: outputs per input.
    std::size_t multiplier = 0;
    /// Local filters have a set of weights and biases for each output position.
    std::optional<std::size_t> positions = {};
  };

  /// `weights` is [positions, groups * outputs, channels, taps], and exact in `weight_type`.
  FloatProduct(Isa isa, const Shape& shape, std::span<const float> weights, FloatType weight_type,
               std::vector<float> bias, const ref::Epilogue& epilogue);

  /// Replaces the kernels. The epilogue keeps its output type.
  void generate_kernels(Isa isa, const ref::Epilogue& epilogue);

  /// Over all groups.
  std::size_t panel_count() const { return shape_.groups * panels_.count(); }
  std::size_t packed_size() const {
    return all_groups() * group_bytes_ + bias_.size() * sizeof(float);
  }

  FloatWeights unpack() const;

  /// The input and the output that the tiles after these will be the first to touch.
  using Upcoming = std::array<std::span<const float>, 2>;

  /// Finishes up to kMaxTiles tiles, repeats included, for a range of panels. A depthwise filter
  /// does so little with each value that it prefetches `upcoming` on the way.
  void run(std::span<const jit::TileTable> tiles, std::size_t first_panel, std::size_t end_panel,
           std::size_t position = 0, const Upcoming& upcoming = {}) const;

 private:
  std::size_t all_groups() const { return shape_.positions.value_or(1) * shape_.groups; }
  jit::FloatKernelSpec kernel_spec(const Panel& panel, const ref::Epilogue& epilogue) const;
  std::size_t panel_bytes(std::size_t panel) const;
  std::uint8_t* panel_weights(std::size_t group, std::size_t panel) const;
  /// Calls `visit(index among the caller's weights, address in the packed ones)` for each weight.
  template <class Visit>
  void for_each_weight(Visit visit) const;
  template <class Visit>
  void for_each_in_panel(std::size_t group, std::size_t panel, Visit visit) const;

  Shape shape_;
  FloatType weight_type_;
  std::size_t out_size_;
  Panels panels_;
  std::size_t group_bytes_;
  std::size_t blocks_per_pass_;
  std::size_t swept_panels_ = 0;  ///< How many panels, from the first, one kernel call may take.
  std::vector<float> bias_;
  std::shared_ptr<std::uint8_t> packed_;
  std::vector<jit::KernelPtr> kernels_;  ///< By panel.
};

}  // namespace quantjit
