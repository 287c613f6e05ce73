// The three ways to convolve. engine.cc says when each is used.
#pragma once

#include "conv/cuda/patches.cuh"
#include "gemm/cuda/float_tile.cuh"

namespace quantjit::gpu {

/// A product of the patches and the filters, in which the padding counts as zeros.
template <class Layer, class Tile>
QJ_INLINE void convolve_tile(const ConvArgs& args) {
  FloatTile<Layer, Tile, Patches<Layer>>::run({args}, args.weights, 1, args.results);
}

/// Four adjacent filters, which may be of different groups. Their weights are [depth, outputs],
/// padded as for a FloatTile with one group.
template <class Layer>
class FilterQuad {
 public:
  using Patch = typename Patches<Layer>::Row;
  using Sums = Array<float, 4>;

  static constexpr U32 kQuads = pieces(Layer::kOutputs, 4);
  static constexpr U64 kWeightCount =
      U64{4} * kQuads * pieces(Layer::kDepth, kFloatDepth) * kFloatDepth;

  QJ_INLINE FilterQuad(const ConvArgs& args, const float* weights, U32 quad)
      : patches_{args}, weights_(weights + U64{4} * quad), first_(4 * quad) {}

  /// Continues each patch's sums through one chain. The patches lie at one position of their
  /// images. Returns false, and does nothing, if the chain's tap falls on the padding.
  template <U32 kImages>
  QJ_INLINE bool add_chain(U32 chain, const Array<Patch, kImages>& patches,
                           Array<Sums, kImages>& sums) const {
    const U32 tap = chain % kTaps;
    const U32 first_channel = chain / kTaps * kChainChannels;
    const U32 count = least(kChannels - first_channel, kChainChannels);
    Array<const float*, kImages> inputs;
    QJ_UNROLL
    for (U32 i = 0; i < kImages; ++i)
      inputs[i] = patches_.address(patches[i], {tap, first_channel});
    if (inputs[0] == nullptr) return false;
    const float* weights = weights_ + (U64{first_channel} * kTaps + U64{tap} * count) * 4 * kQuads;
    constexpr U32 kRound = least(kChannels, kImages == 1 ? 8U : 4U);
    QJ_NO_UNROLL
    for (U32 start = 0; start < count; start += kRound) {
      QJ_UNROLL
      for (U32 channel = start; channel < start + kRound; ++channel) {
        if (kChannels % kRound == 0 || channel < count)
          add_step(weights + U64{channel} * 4 * kQuads, inputs, channel, sums);
      }
    }
    return true;
  }

  QJ_INLINE void store(U64 pixel, const Sums& sums, const float* bias) const {
    const U32 count = Layer::kOutputs % 4 == 0 ? 4 : Layer::kOutputs - first_;
    store_results<Layer::kOutputs>(patches_.args.results, pixel, first_, count, sums, 1,
                                   load_floats<4, Floats::float32>(bias + first_, 4));
  }

 private:
  static constexpr U32 kChannels = Patches<Layer>::kChannels;
  static constexpr U32 kTaps = Patches<Layer>::kTaps;
  static constexpr U32 kGroupOutputs = Layer::kOutputs / Layer::kGroups;

  template <U32 kImages>
  QJ_INLINE void add_step(const float* weights, const Array<const float*, kImages>& inputs,
                          U32 channel, Array<Sums, kImages>& sums) const {
    const auto words = read_only(&at<Vector<U32, 4>>(weights, 0));
    QJ_UNROLL
    for (U32 i = 0; i < 4 * kImages; ++i) {
      // Filters of one group get the same address here, and so share their load.
      const U32 output =
          kGroupOutputs % 4 == 0 ? first_ : least(first_ + i % 4, Layer::kOutputs - 1);
      const U32 group = Layer::kGroups == 1 ? 0 : output / kGroupOutputs;
      const float input = read_only(inputs[i / 4] + group * kChannels + channel);
      sums[i / 4][i % 4] = fused(input, as_float(words[i % 4]), sums[i / 4][i % 4]);
    }
  }

  Patches<Layer> patches_;
  const float* weights_;
  U32 first_;
};

/// A thread applies four filters to one pixel.
template <class Layer>
QJ_INLINE void convolve_directly(const ConvArgs& args) {
  using Filters = FilterQuad<Layer>;
  const U64 thread = U64{block_index()} * kDirectThreads + thread_index();
  const U64 pixel = thread / Filters::kQuads;
  if (pixel >= args.results.rows) return;
  const Filters filters(args, args.weights, static_cast<U32>(thread % Filters::kQuads));
  const Array<typename Filters::Patch, 1> patch{{Patches<Layer>{args}.row(pixel, 0)}};
  Array<typename Filters::Sums, 1> sums{};
  for (U32 chain = 0; chain < Patches<Layer>::kChains; ++chain)
    filters.add_chain(chain, patch, sums);
  filters.store(pixel, sums[0], args.results.bias);
}

/// Local filters are read once for each image or few, so their speed is that of the memory. The
/// reference sums each of their chains on its own, so a block can fetch many at once. It takes
/// `Layer::kBlockQuads` quads of filters at one position, and `Layer::kBlockChains` chains at a
/// time.
template <class Layer, U32 kImages>
class LocalFilters {
 public:
  QJ_INLINE static void run(const ConvArgs& args) {
    LocalFilters block(args);
    QJ_NO_UNROLL
    for (U32 first = 0; first < kChains; first += Layer::kBlockChains) {
      block.sum_chain(first + slot());
      sync_block();
      block.add_chains(least(Layer::kBlockChains, kChains - first));
      sync_block();
    }
    block.store();
  }

 private:
  using Filters = FilterQuad<Layer>;
  using Chains = Array<Array<Array<Quad, Layer::kBlockQuads>, kImages>, Layer::kBlockChains>;

  static constexpr U32 kChains = Patches<Layer>::kChains;
  static constexpr U32 kQuadTiles = pieces(Filters::kQuads, Layer::kBlockQuads);

  /// While the block multiplies, a thread's slot picks its chain. While it adds, it picks an image.
  QJ_INLINE static U32 slot() { return thread_index() / Layer::kBlockQuads; }
  QJ_INLINE static U32 member() { return thread_index() % Layer::kBlockQuads; }

  // The blocks of one position are adjacent, so that all but the first find its filters in L2.
  QJ_INLINE explicit LocalFilters(const ConvArgs& args)
      : args_(args),
        image_tiles_(static_cast<U32>(pieces(args.batch, kImages))),
        first_image_(block_index() % image_tiles_ * kImages),
        quad_(block_index() / image_tiles_ % kQuadTiles * Layer::kBlockQuads + member()),
        position_(block_index() / image_tiles_ / kQuadTiles),
        filters_(args, args.weights + position_ * Filters::kWeightCount,
                 least(quad_, Filters::kQuads - 1)) {}

  QJ_INLINE U64 pixel_in(U64 image) const {
    return image * args_.out_height * args_.out_width + position_;
  }

  QJ_INLINE void sum_chain(U32 chain) const {
    if (slot() >= Layer::kBlockChains || chain >= kChains) return;
    Array<typename Filters::Patch, kImages> patches;
    const auto first = Patches<Layer>{args_}.row(position_, 0);
    QJ_UNROLL
    for (U32 i = 0; i < kImages; ++i) {
      const U64 image = least<U64>(first_image_ + i, args_.batch - 1);
      patches[i] = first;
      patches[i].element += image * args_.height * args_.width * Layer::kInChannels;
    }
    Array<typename Filters::Sums, kImages> sums{};
    const bool is_inside = filters_.add_chain(chain, patches, sums);
    QJ_UNROLL
    for (U32 i = 0; i < kImages; ++i)
      shared_memory<Chains>()[slot()][i][member()] = {is_inside ? sums[i]
                                                                : filled<float, 4>(-0.0F)};
  }

  QJ_INLINE void add_chains(U32 count) {
    for (U32 chain = 0; slot() < kImages && chain < count; ++chain) {
      const Quad sums = shared_memory<Chains>()[chain][slot()][member()];
      QJ_UNROLL
      for (U32 i = 0; i < 4; ++i) totals_[i] += sums[i];
    }
  }

  QJ_INLINE void store() const {
    const U64 image = first_image_ + slot();
    if (slot() < kImages && image < args_.batch && quad_ < Filters::kQuads)
      filters_.store(pixel_in(image), totals_,
                     args_.results.bias + U64{position_} * Layer::kOutputs);
  }

  const ConvArgs& args_;
  U32 image_tiles_;
  U32 first_image_;
  U32 quad_;
  U32 position_;
  Filters filters_;
  typename Filters::Sums totals_{};
};

}  // namespace quantjit::gpu
