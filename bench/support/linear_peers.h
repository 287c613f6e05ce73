// The linear layer's peers. In a build without them each function returns an empty one.
#pragma once

#include <functional>
#include <span>

#include <quantjit/linear.h>

namespace quantjit::bench {

struct LinearProblem {
  LinearShape shape;
  std::size_t rows;
  std::span<const float> weights;
  std::span<const float> bias;
  std::span<const float> in;
  std::span<float> out;
};

/// The steps of PyTorch's dynamic linear layer, with all buffers allocated ahead. Without VNNI the
/// activations get 7 bits, as in PyTorch, since FBGEMM's products would saturate.
std::function<void()> fbgemm_dynamic_linear(const LinearProblem& problem);
/// It adds no bias.
std::function<void()> fbgemm_fp16_gemm(const LinearProblem& problem);
/// A session with one DynamicQuantizeMatMul, bound to the problem's buffers, on one thread.
std::function<void()> onnxruntime_linear(const LinearProblem& problem);
/// Only the product of bytes, with int32 results: it quantizes nothing.
std::function<void()> onednn_int8_product(const LinearProblem& problem);

}  // namespace quantjit::bench
