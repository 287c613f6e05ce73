// Finds the inputs of an output pixel. A `Layer` has the convolution's shape and options.
#pragma once

#include "conv/cuda/args.h"
#include "cuda/values.cuh"

namespace quantjit::gpu {

template <class Layer>
struct Patches {
  static constexpr U32 kChannels = Layer::kInChannels / Layer::kGroups;
  static constexpr U32 kTaps = Layer::kKernelHeight * Layer::kKernelWidth;
  static constexpr U32 kChains = pieces(kChannels, kChainChannels) * kTaps;

  /// Where the first tap lies, which may be outside the image. The numbers wrap if they are below
  /// 0.
  struct Row {
    U64 element;
    U32 y;
    U32 x;
  };
  struct Step {
    U32 tap;
    U32 channel;
  };

  QJ_INLINE Row row(U64 pixel, U32 group) const {
    const U64 line = pixel / args.out_width;
    const U64 image = line / args.out_height;
    const U64 y = (line - image * args.out_height) * Layer::kStrideHeight - Layer::kPaddingTop;
    const U64 x = (pixel - line * args.out_width) * Layer::kStrideWidth - Layer::kPaddingLeft;
    return {((image * args.height + y) * args.width + x) * Layer::kInChannels + group * kChannels,
            static_cast<U32>(y), static_cast<U32>(x)};
  }

  /// Null if the tap falls on the padding.
  QJ_INLINE const float* address(const Row& patch, Step step) const {
    const U32 down = step.tap / Layer::kKernelWidth * Layer::kDilationHeight;
    const U32 across = step.tap % Layer::kKernelWidth * Layer::kDilationWidth;
    if (patch.y + down >= args.height || patch.x + across >= args.width) return nullptr;
    const U64 offset = (U64{down} * args.width + across) * Layer::kInChannels + step.channel;
    return args.in + (patch.element + offset);
  }

  QJ_INLINE static Step step_at(U32 number) {
    constexpr U32 kWholeBlocks = kChannels / kChainChannels;
    constexpr U32 kRest = kChannels % kChainChannels;
    constexpr U32 kWholeSteps = kWholeBlocks * kTaps * kChainChannels;
    if constexpr (kRest != 0) {
      if (kWholeBlocks == 0 || number >= kWholeSteps) {
        const U32 later = number - kWholeSteps;
        return {later / kRest, kWholeBlocks * kChainChannels + later % kRest};
      }
    }
    const U32 chain = number / kChainChannels;
    return {chain % kTaps, chain / kTaps * kChainChannels + number % kChainChannels};
  }

  // With these, FloatTile can take the patches as a matrix.

  QJ_INLINE bool has_quads() const { return kChannels % 4 == 0 && is_aligned(args.in, 16); }
  QJ_INLINE const float* quad(const Row& patch, U32 step) const {
    return address(patch, step_at(step));
  }
  QJ_INLINE float value(const Row& patch, U32 step) const {
    const float* input = quad(patch, step);
    return input != nullptr ? read_only(input) : 0;
  }

  const ConvArgs& args;
};

}  // namespace quantjit::gpu
