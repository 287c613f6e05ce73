// The peers of batch norm and convolution, on one thread. In a build without them each function
// returns an empty one.
#pragma once

#include <functional>
#include <span>

#include <quantjit/batch_norm.h>
#include <quantjit/conv2d.h>

namespace quantjit::bench {

struct NormProblem {
  BatchShape shape;
  ChannelLayout layout;
  bool training;
  BatchNormParameters parameters;
  std::span<float> in;
  std::span<float> out;
};

/// ATen's own kernel, writing into the given output.
std::function<void()> pytorch_batch_norm(const NormProblem& problem);

struct ConvProblem {
  Conv2dShape shape;
  Conv2dOptions options;
  std::size_t batch;
  Size2d image;
  Size2d output;
  std::span<float> weights;
  std::span<float> bias;
  std::span<float> in;
  std::span<float> out;
};

/// On the same NHWC images, with the weights reordered ahead of time into the layout that it picks.
std::function<void()> onednn_convolution(const ConvProblem& problem);

}  // namespace quantjit::bench
