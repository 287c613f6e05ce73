#pragma once

#include "batch_norm/cuda/args.h"
#include "cuda/values.cuh"

namespace quantjit::gpu {

/// A thread's vectors lie `Layer::kSpan` vectors apart. If the channels are last and fill whole
/// vectors, that is a whole number of pixels, so the vectors share their coefficients.
template <class Layer>
class Normalizer {
 public:
  QJ_INLINE static void run(const NormalizeArgs& args) {
    const U64 thread = U64{block_index()} * kNormThreads + thread_index();
    const U64 first =
        (thread / Layer::kSpan * kNormVectors * Layer::kSpan + thread % Layer::kSpan) * kCount;
    const U64 size = args.in.outer * Layer::kChannels * args.in.inner;
    const bool is_whole = first + (kNormVectors - 1) * kStep + kCount <= size &&
                          is_aligned(args.in.data, 16) && is_aligned(args.out, 16);
    if (is_whole && Layer::kChannels % kCount == 0 && args.in.inner == 1) {
      const Terms terms = terms_from(args, static_cast<U32>(first % Layer::kChannels));
      normalize_vectors(
          args, first, [&](const Values& values, U64 /*start*/) { return applied(values, terms); });
    } else if (is_whole && args.in.inner >= kCount) {
      normalize_vectors(args, first, [&](const Values& values, U64 start) {
        return applied(values, terms_at(args, start));
      });
    } else {
      normalize_singly(args, first, size);
    }
  }

 private:
  static constexpr auto kType = static_cast<Floats>(Layer::kFloatType);
  static constexpr U32 kCount = 16 / size_of(kType);
  static constexpr U64 kStep = U64{Layer::kSpan} * kCount;
  using Values = Array<float, kCount>;
  using Terms = Array<Values, 4>;

  struct Place {
    U32 channel;
    U64 left_in_plane;
  };

  QJ_INLINE static Place place_of(const NormalizeArgs& args, U64 element) {
    U64 plane = multiply_high(element, args.reciprocal);
    if ((plane + 1) * args.in.inner <= element) ++plane;
    return {static_cast<U32>(plane % Layer::kChannels), (plane + 1) * args.in.inner - element};
  }

  QJ_INLINE static float term_of(const NormalizeArgs& args, U32 term, U32 channel) {
    return read_only(args.coefficients + term * Layer::kChannels + channel);
  }

  /// For adjacent channels.
  QJ_INLINE static Terms terms_from(const NormalizeArgs& args, U32 channel) {
    Terms terms;
    QJ_UNROLL
    for (U32 term = 0; term < 4; ++term) {
      const auto words = Words<kCount>::load(args.coefficients + term * Layer::kChannels + channel);
      QJ_UNROLL
      for (U32 i = 0; i < kCount; ++i) terms[term][i] = as_float(words[i]);
    }
    return terms;
  }

  /// For a vector that lies in one plane or two.
  QJ_INLINE static Terms terms_at(const NormalizeArgs& args, U64 start) {
    const Place place = place_of(args, start);
    Terms terms;
    QJ_UNROLL
    for (U32 term = 0; term < 4; ++term)
      terms[term] = filled<float, kCount>(term_of(args, term, place.channel));
    if (place.left_in_plane >= kCount) return terms;
    QJ_UNROLL
    for (U32 term = 0; term < 4; ++term) {
      const float next = term_of(args, term, (place.channel + 1) % Layer::kChannels);
      QJ_UNROLL
      for (U32 i = 1; i < kCount; ++i)
        terms[term][i] = i < place.left_in_plane ? terms[term][i] : next;
    }
    return terms;
  }

  QJ_INLINE static Values applied(Values values, const Terms& terms) {
    QJ_UNROLL
    for (U32 i = 0; i < kCount; ++i)
      values[i] = fused(fused(values[i], terms[0][i], terms[1][i]), terms[2][i], terms[3][i]);
    return values;
  }

  template <class Normalize>
  QJ_INLINE static void normalize_vectors(const NormalizeArgs& args, U64 first,
                                          const Normalize& normalize) {
    Array<Array<U32, 4>, kNormVectors> words;
    QJ_UNROLL
    for (U32 i = 0; i < kNormVectors; ++i)
      words[i] = Words<4>::load(&at<U8>(args.in.data, (first + i * kStep) * size_of(kType)));
    QJ_UNROLL
    for (U32 i = 0; i < kNormVectors; ++i) {
      Values values;
      QJ_UNROLL
      for (U32 j = 0; j < kCount; ++j) values[j] = float_in(words[i], kType, j);
      const U64 start = first + i * kStep;
      Words<4>::store(&at<U8>(args.out, start * size_of(kType)),
                      packed<kType>(clamped(normalize(values, start), args.clamp)));
    }
  }

  QJ_INLINE static void normalize_singly(const NormalizeArgs& args, U64 first, U64 size) {
    QJ_NO_UNROLL
    for (U64 start = first; start < least(size, first + kNormVectors * kStep); start += kStep) {
      const auto count = static_cast<U32>(least<U64>(size - start, kCount));
      const auto values =
          load_floats<kCount, kType>(&at<U8>(args.in.data, start * size_of(kType)), count);
      Terms terms;
      QJ_UNROLL
      for (U32 i = 0; i < 4 * kCount; ++i)
        terms[i % 4][i / 4] = term_of(args, i % 4, place_of(args, start + i / 4).channel);
      store_floats(args.out, kType, start, clamped(applied(values, terms), args.clamp), count);
    }
  }
};

}  // namespace quantjit::gpu
