#include "support/image_peers.h"

#ifdef QUANTJIT_WITH_PEERS

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/native_batch_norm.h>

#include <dnnl.hpp>

#include "support/compare.h"

namespace quantjit::bench {
namespace {

std::int64_t dim(std::size_t size) { return static_cast<std::int64_t>(size); }

at::Tensor copy_of(std::span<const float> values) {
  return at::from_blob(const_cast<float*>(values.data()), {dim(values.size())}).clone();
}

at::Tensor view_of(std::span<float> values, const NormProblem& problem) {
  const std::int64_t batch = dim(problem.shape.batch);
  const std::int64_t channels = dim(problem.parameters.mean.size());
  const std::int64_t spatial = dim(problem.shape.spatial);
  if (spatial == 1) return at::from_blob(values.data(), {batch, channels});
  if (problem.layout == ChannelLayout::channels_first)
    return at::from_blob(values.data(), {batch, channels, spatial / 2, 2});
  return at::from_blob(values.data(), {batch, spatial / 2, 2, channels}).permute({0, 3, 1, 2});
}

}  // namespace

std::function<void()> pytorch_batch_norm(const NormProblem& problem) {
  at::set_num_threads(1);
  const BatchNormParameters& given = problem.parameters;
  return
      [in = view_of(problem.in, problem), out = view_of(problem.out, problem),
       mean = copy_of(given.mean), variance = copy_of(given.variance),
       weight = copy_of(given.weight), bias = copy_of(given.bias), saved_mean = copy_of(given.mean),
       saved_inverse = copy_of(given.mean), training = problem.training]() mutable {
        at::native_batch_norm_out(out, saved_mean, saved_inverse, in, weight, bias, mean, variance,
                                  training, 0.1, 1e-5);
      };
}

std::function<void()> onednn_convolution(const ConvProblem& problem) {
  using dnnl::memory;
  using Tag = memory::format_tag;
  at::set_num_threads(1);  // The two share one OpenMP runtime.
  const auto describe = [](const memory::dims& dims, Tag tag) {
    return memory::desc(dims, memory::data_type::f32, tag);
  };
  const auto images = [&](std::size_t channels, Size2d size) {
    return describe({dim(problem.batch), dim(channels), dim(size.height), dim(size.width)},
                    Tag::nhwc);
  };
  const auto& [inputs, outputs, kernel] = problem.shape;
  const std::size_t groups = problem.options.groups;
  memory::dims filter = {dim(outputs / groups), dim(inputs / groups), dim(kernel.height),
                         dim(kernel.width)};
  if (groups > 1) filter.insert(filter.begin(), dim(groups));
  const Padding2d& padding = problem.options.padding;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::convolution_forward::primitive_desc plan(
      engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_auto,
      images(inputs, problem.image), describe(filter, Tag::any), describe({dim(outputs)}, Tag::x),
      images(outputs, problem.output),
      {dim(problem.options.stride.height), dim(problem.options.stride.width)},
      {dim(padding.top), dim(padding.left)}, {dim(padding.bottom), dim(padding.right)});
  check(!std::string_view(plan.impl_info_str()).starts_with("ref"),
        "oneDNN fell back to its reference");

  dnnl::stream stream(engine);
  memory plain(describe(filter, groups > 1 ? Tag::goihw : Tag::oihw), engine,
               problem.weights.data());
  memory reordered(plan.weights_desc(), engine);
  dnnl::reorder(plain, reordered).execute(stream, plain, reordered);
  const std::unordered_map<int, memory> arguments = {
      {DNNL_ARG_SRC, memory(plan.src_desc(), engine, problem.in.data())},
      {DNNL_ARG_WEIGHTS, reordered},
      {DNNL_ARG_BIAS, memory(plan.bias_desc(), engine, problem.bias.data())},
      {DNNL_ARG_DST, memory(plan.dst_desc(), engine, problem.out.data())}};
  return [engine, stream, arguments, convolution = dnnl::convolution_forward(plan)]() mutable {
    convolution.execute(stream, arguments);
    stream.wait();
  };
}

}  // namespace quantjit::bench

#else

namespace quantjit::bench {

std::function<void()> pytorch_batch_norm(const NormProblem& /*problem*/) { return {}; }
std::function<void()> onednn_convolution(const ConvProblem& /*problem*/) { return {}; }

}  // namespace quantjit::bench

#endif
