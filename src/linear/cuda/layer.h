// What the GPU's two kinds of linear layer share.
#pragma once

#include <memory>

#include "gemm/cuda/tiles.h"
#include "linear/cuda/args.h"
#include "linear/engine.h"

namespace quantjit {

/// A layer's weights on a GPU, with the kernels for them.
class GpuProduct {
 public:
  virtual ~GpuProduct() = default;

  virtual std::size_t scratch_size(std::size_t rows) const = 0;
  virtual std::size_t packed_size() const = 0;
  /// `args` lacks only the weights and what lies in the scratch memory.
  virtual void launch(gpu::LinearArgs args, std::byte* scratch, CudaStream stream) const = 0;
};

std::shared_ptr<const GpuProduct> make_integer_product(const cuda::Gpu& gpu,
                                                       const ref::QuantizedMatrix& weights);

}  // namespace quantjit
