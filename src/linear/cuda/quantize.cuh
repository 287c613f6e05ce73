// Quantizes one row of inputs for each block, as src/ref/linear.cc does.
//
// `Layer::kGroup` is 0 if the row is one group, and `Layer::kSegment` covers the padded row if that
// is one segment. A group, and a segment short of 32,768, lies within one warp's values of one
// step.
#pragma once

#include "cuda/reductions.cuh"
#include "cuda/values.cuh"
#include "linear/cuda/args.h"

namespace quantjit::gpu {

template <class Layer, Floats kType>
class RowQuantizer {
 public:
  QJ_INLINE static void run(const LinearArgs& args) {
    RowQuantizer row(args);
    row.measure();
    row.quantize();
  }

 private:
  using Values = Array<float, kQuantizedAtOnce>;

  static constexpr U32 kThreads = Layer::kQuantizerThreads;
  static constexpr U32 kStepValues = kThreads * kQuantizedAtOnce;
  static constexpr U32 kSteps = pieces(Layer::kPaddedInputs, kStepValues);
  /// A short row stays in registers between the two passes.
  static constexpr bool kIsHeld = kSteps <= 4;

  struct Range {
    float low;
    float high;
  };
  struct Scaling {
    float scale;
    float inverse;
    float zero_point;
  };

  QJ_INLINE explicit RowQuantizer(const LinearArgs& args) : args_(args) {}

  QJ_INLINE static U32 start_of(U32 step) {
    return step * kStepValues + thread_index() * kQuantizedAtOnce;
  }

  template <class Body>
  QJ_INLINE static void for_each_step(const Body& body) {
    if constexpr (kIsHeld) {
      QJ_UNROLL
      for (U32 step = 0; step < kSteps; ++step) body(step);
    } else {
      QJ_NO_UNROLL
      for (U32 step = 0; step < kSteps; ++step) body(step);
    }
  }

  /// The zeros beyond the row change no range, since each includes zero.
  QJ_INLINE Values load(U32 step) const {
    const U32 start = least(start_of(step), Layer::kInputs);
    const U64 offset = block_index() * args_.in.stride_bytes + U64{start} * size_of(kType);
    return load_floats<kQuantizedAtOnce, kType>(static_cast<const U8*>(args_.in.data) + offset,
                                                Layer::kInputs - start);
  }
  QJ_INLINE Values values_of(U32 step) const { return kIsHeld ? held_[step] : load(step); }

  QJ_INLINE static Range widened(Range range, const Values& values) {
    QJ_UNROLL
    for (U32 i = 0; i < kQuantizedAtOnce; ++i)
      range = {minimum(range.low, values[i]), maximum(range.high, values[i])};
    return range;
  }

  QJ_INLINE static Range group_range(const Values& values) {
    constexpr U32 kLanes = Layer::kGroup / kQuantizedAtOnce;
    const Range own = widened({0, 0}, values);
    return {reduce_lanes<kLanes>(own.low, Minimum()), reduce_lanes<kLanes>(own.high, Maximum())};
  }

  /// It is NaN if a value is not finite, and infinite if only the difference overflows.
  QJ_INLINE static float width_of(Range range) {
    return range.high - range.low + (range.high * 0 + range.low * 0);
  }

  QJ_INLINE void measure() {
    if constexpr (kIsHeld) for_each_step([&](U32 step) { held_[step] = load(step); });
    float widest = 0;
    if constexpr (Layer::kGroup == 0) {
      for_each_step([&](U32 step) { row_range_ = widened(row_range_, values_of(step)); });
      row_range_ = {reduce_block<kThreads>(row_range_.low, Minimum()),
                    reduce_block<kThreads>(row_range_.high, Maximum())};
      widest = width_of(row_range_);
    } else {
      for_each_step(
          [&](U32 step) { widest = maximum(widest, width_of(group_range(values_of(step)))); });
      widest = reduce_block<kThreads>(widest, Maximum());
    }
    if (widest >= 0x1p60F) rescale_ = 0x1p-64F;
    if (widest != 0 && widest < 0x1p-60F) rescale_ = 0x1p64F;
    factor_ = widest >= 0 ? args_.input_factor / rescale_ : widest;
  }

  /// Adding this rounds a number from 0 to 255 to an integer, which is then the lowest byte.
  static constexpr float kRounder = 0x1.8p23F;

  QJ_INLINE Scaling scaling_of(Range range) const {
    const float low = range.low * rescale_;
    const float width = maximum(range.high * rescale_ - low, 0x1p-110F);
    const float inverse = args_.top_code / width;
    return {width / args_.top_code, inverse, -low * inverse + kRounder - kRounder};
  }

  QJ_INLINE Vector<U32, 2> codes_of(const Values& values, const Scaling& scaling) const {
    Array<U32, kQuantizedAtOnce> codes;
    QJ_UNROLL
    for (U32 i = 0; i < kQuantizedAtOnce; ++i) {
      const float code = fused(values[i] * rescale_, scaling.inverse, scaling.zero_point);
      codes[i] = as_bits(minimum(maximum(code, 0), args_.top_code) + kRounder);
    }
    const auto word = [&](U32 i) {
      return pick_bytes(pick_bytes(codes[i], codes[i + 1], 0x40),
                        pick_bytes(codes[i + 2], codes[i + 3], 0x40), 0x5410);
    };
    return {{{word(0), word(4)}}};
  }

  QJ_INLINE void quantize() const {
    Scaling scaling = scaling_of(row_range_);
    U32 centred_sum = 0;
    for_each_step([&](U32 step) {
      const Values values = values_of(step);
      if constexpr (Layer::kGroup != 0) scaling = scaling_of(group_range(values));
      const Vector<U32, 2> codes = codes_of(values, scaling);
      if (start_of(step) < Layer::kPaddedInputs) {
        at<Vector<U32, 2>>(args_.codes,
                           U64{block_index()} * Layer::kPaddedInputs + start_of(step)) = codes;
      }
      // The zeros beyond the row have the zero point as their code, and so add nothing here.
      const U32 zero_point = as_bits(scaling.zero_point + kRounder) & 0xff;
      QJ_UNROLL
      for (U32 i = 0; Layer::kHasZeroPoints && i < kQuantizedAtOnce; ++i)
        centred_sum += (codes[i / 4] >> i % 4 * 8 & 0xff) - zero_point;
      if (end_segments(step, {scaling.scale, zero_point, centred_sum, factor_})) centred_sum = 0;
    });
  }

  /// Stores the terms of the segments that end with this step, and returns whether any do.
  QJ_INLINE bool end_segments(U32 step, InputTerms terms) const {
    const U32 start = start_of(step);
    bool stores = thread_index() == 0;
    if constexpr (Layer::kSegment <= kWarpSize * kQuantizedAtOnce && Layer::kSegments > 1) {
      if constexpr (Layer::kHasZeroPoints)
        terms.centred_sum =
            reduce_lanes<Layer::kSegment / kQuantizedAtOnce>(terms.centred_sum, Sum());
      stores = start % Layer::kSegment == 0 && start < Layer::kInputs;
    } else {
      const bool ends = Layer::kSegments > 1 && (step + 1) * kStepValues % Layer::kSegment == 0;
      if (!ends && step + 1 != kSteps) return false;
      if constexpr (Layer::kHasZeroPoints)
        terms.centred_sum = reduce_block<kThreads>(terms.centred_sum, Sum());
    }
    if (stores)
      args_.input_terms[U64{block_index()} * Layer::kSegments + start / Layer::kSegment] = terms;
    return true;
  }

  const LinearArgs& args_;
  Array<Values, kIsHeld ? kSteps : 1> held_;
  Range row_range_{0, 0};
  float rescale_ = 1;
  float factor_ = 1;
};

template <class Layer, U32 kType>
QJ_INLINE void quantize_row(const LinearArgs& args) {
  RowQuantizer<Layer, static_cast<Floats>(kType)>::run(args);
}

}  // namespace quantjit::gpu
