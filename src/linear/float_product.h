#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "jit/float_tile_generator.h"
#include "linear/panels.h"

namespace quantjit {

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
  };

  /// `weights` is [groups * outputs, channels, taps], and exact in `weight_type`.
  FloatProduct(Isa isa, const Shape& shape, std::span<const float> weights, FloatType weight_type,
               std::vector<float> bias, const ref::Epilogue& epilogue);

  /// Over all groups.
  std::size_t panel_count() const { return shape_.groups * panels_.count(); }
  std::size_t packed_size() const {
    return shape_.groups * group_bytes_ + bias_.size() * sizeof(float);
  }

  /// Finishes up to kMaxTiles tiles for a range of panels.
  void run(std::span<const jit::TileTable> tiles, std::size_t first_panel,
           std::size_t end_panel) const;

 private:
  std::size_t panel_bytes(std::size_t panel) const;
  std::uint8_t* panel_weights(std::size_t group, std::size_t panel) const;
  void pack_panel(std::span<const float> weights, std::size_t group, std::size_t panel);

  Shape shape_;
  FloatType weight_type_;
  std::size_t out_size_;
  Panels panels_;
  std::size_t group_bytes_;
  std::size_t blocks_per_pass_;
  std::vector<float> bias_;
  std::shared_ptr<std::uint8_t> packed_;
  jit::KernelPtr kernel_;
  jit::KernelPtr last_kernel_;
};

}  // namespace quantjit
