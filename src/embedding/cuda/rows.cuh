// Pools a table's rows. `Spec` holds the constants that row_kind.cc defines for a table.
#pragma once

#include "embedding/cuda/args.h"
#include "rows/cuda/decoder.cuh"

namespace quantjit::gpu {

template <class Spec>
struct Rows : RowDecoder<Spec> {
  using Decoder = RowDecoder<Spec>;
  using typename Decoder::Piece;
  static constexpr bool kSumsBiases = Decoder::kIsQuantized && !Spec::kTakesMax;
  static constexpr U32 kTeams = kLookupThreads / Spec::kTeam;

  QJ_INLINE static U32 team() { return thread_index() / Spec::kTeam; }
  QJ_INLINE static U32 member() { return thread_index() % Spec::kTeam; }
  /// The sum or the maximum of no rows.
  QJ_INLINE static float nothing() { return Spec::kTakesMax ? -infinity() : -0.0F; }

  /// Takes the first values of a piece into the sums or the maxima.
  template <U32 kCount>
  QJ_INLINE static void take(Array<float, kCount>& sums, const Piece& piece, Terms terms) {
    QJ_UNROLL
    for (U32 i = 0; i < kCount; ++i) {
      const float value = Decoder::value_in(piece, i);
      sums[i] = Spec::kTakesMax ? maximum(sums[i], fused(terms.scale, value, terms.bias))
                                : fused(terms.scale, value, sums[i]);
    }
  }

  template <U32 kCount>
  QJ_INLINE static void fold(Array<float, kCount>& sums, float& biases) {
    QJ_UNROLL
    for (U32 i = 0; kSumsBiases && i < kCount; ++i) sums[i] += biases;
    biases = -0.0F;
  }
};

}  // namespace quantjit::gpu
