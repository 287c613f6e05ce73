#include <quantjit/linear_chain.h>

#include "base/scratch.h"
#include "linear/engine.h"

namespace quantjit {
namespace {

/// More rows in a block would save nothing, even where they fit in the cache.
constexpr std::size_t kMostChainRows = 384;

void require_fitting_layers(std::span<const Linear> layers) {
  require_valid(layers, "the layers");
  require(!layers.empty(), "a chain needs at least one layer");
  for (std::size_t i = 1; i < layers.size(); ++i) {
    require(layers[i].shape().inputs == layers[i - 1].shape().outputs, "layer ", i, " takes ",
            layers[i].shape().inputs, " values, but the one before gives ",
            layers[i - 1].shape().outputs);
    require(layers[i].options().device == layers[0].options().device, "layer ", i,
            " is on another device than the first");
  }
}

void require_cross_groups(std::span<const Linear> layers, std::size_t group) {
  require(layers.size() % group == 0, "cross_every is ", group, ", but the chain has ",
          layers.size(), " layers");
  for (std::size_t i = group - 1; i < layers.size(); i += group) {
    require(layers[i].shape().outputs == layers[0].shape().inputs &&
                layers[i].options().output.type == FloatType::float32,
            "layer ", i,
            " is a cross layer, so it must give as many float32 values as the chain takes");
  }
}

std::size_t result_row_bytes(const Linear& layer) {
  return layer.shape().outputs * size_of(layer.options().output.type);
}

}  // namespace

// The scratch memory holds the buffers for results between layers, and then the layers' own. A
// layer reads one buffer and writes another. In a cross network, a third keeps the group's input.
struct LinearChain::Impl {
  Impl(std::span<const Linear> given, const LinearChainOptions& chain_options)
      : layers(given.begin(), given.end()),
        options(chain_options),
        whole{{given.front().shape().inputs, given.back().shape().outputs}, given.back().options()},
        buffers(options.cross_every != 0 ? 3 : 2) {
    for (const Linear& layer : layers) {
      const RowBlocking own = engine_of(layer).row_blocking();
      if (own.most > blocking.most) blocking = own;
      if (&layer != &layers.back()) row_bytes = std::max(row_bytes, result_row_bytes(layer));
    }
    const std::size_t cached_rows = cpu_facts().l2_bytes / 4 / (buffers * row_bytes + 1);
    blocking.most *=
        std::max<std::size_t>(std::min(cached_rows, kMostChainRows) / blocking.most, 1);
  }

  std::size_t buffer_bytes(std::size_t rows) const {
    return round_up(std::min(rows, blocking.most) * row_bytes, 4 * kCacheLine);
  }

  void run_block(const LinearCall& block, std::size_t buffer_size, Executor* executor) const {
    LinearCall call = block;
    call.scratch = block.scratch + buffers * buffer_size;
    const std::byte* group_input = block.in;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const bool crosses = options.cross_every != 0 && (i + 1) % options.cross_every == 0;
      call.x0 = crosses ? reinterpret_cast<const float*>(block.in) : nullptr;
      call.x = crosses ? reinterpret_cast<const float*>(group_input) : nullptr;
      call.out = block.scratch;
      while (call.out == call.in || call.out == group_input) call.out += buffer_size;
      call.out_stride_bytes = result_row_bytes(layers[i]);
      if (i + 1 == layers.size()) {
        call.out = block.out;
        call.out_stride_bytes = block.out_stride_bytes;
      }
      engine_of(layers[i]).run(call, executor);
      if (crosses) group_input = call.out;
      call.in = call.out;
      call.in_stride_bytes = call.out_stride_bytes;
      call.in_type = layers[i].options().output.type;
    }
  }

  std::vector<Linear> layers;
  LinearChainOptions options;
  LinearDesc whole;  ///< The chain as one layer, for checking calls.
  std::size_t buffers;
  std::size_t row_bytes = 0;  ///< Of the widest result between layers.
  RowBlocking blocking = {0, 1};
};

Result<LinearChain> LinearChain::create(std::span<const Linear> layers,
                                        const LinearChainOptions& options) {
  return guarded([&] {
    require_fitting_layers(layers);
    if (options.cross_every != 0) require_cross_groups(layers, options.cross_every);
    return LinearChain(std::make_shared<const Impl>(layers, options));
  });
}

Status LinearChain::run(ConstFloatSpan in, std::size_t rows, FloatSpan out,
                        const LinearRunOptions& options) const {
  return guarded([&] {
    require(!options.cross, "a chain takes no cross terms; see cross_every");
    LinearCall call = checked_call(impl_->whole, in, rows, out, options);
    const bool is_plain = in.type() == FloatType::float32 &&
                          (rows < 2 || call.in_stride_bytes == shape().inputs * sizeof(float));
    require(impl_->options.cross_every == 0 || is_plain,
            "a cross network's input must be float32, with its rows back to back");
    const Scratch scratch(options.scratch, scratch_size(rows), impl_->whole.options.device);
    call.scratch = scratch.data();
    const std::size_t step = impl_->blocking.rows_for(rows);
    for (std::size_t first = 0; first < rows; first += step)
      impl_->run_block(call.part(first, step, 0), impl_->buffer_bytes(rows), options.executor);
  });
}

std::size_t LinearChain::scratch_size(std::size_t rows) const {
  std::size_t most = 0;
  for (const Linear& layer : impl_->layers)
    most = std::max(most, layer.scratch_size(std::min(rows, impl_->blocking.most)));
  return impl_->buffers * impl_->buffer_bytes(rows) + most;
}

const LinearShape& LinearChain::shape() const { return impl_->whole.shape; }
std::span<const Linear> LinearChain::layers() const { return impl_->layers; }
const LinearChainOptions& LinearChain::options() const { return impl_->options; }

}  // namespace quantjit
