// A warp tests the bound in top_k/bound.h for 32 rows, on the tensor cores.
//
// Lane 4g + t has the sums of rows g, g + 8, g + 16 and g + 24, with queries 2t and 2t + 1 of every
// eight. It reads its part of those rows straight into registers. An integer sum has no order, so
// that part can be 16 adjacent columns of every 64, as long as the weights are taken alike.
#pragma once

#include "cuda/reductions.cuh"
#include "rows/cuda/decoder.cuh"
#include "top_k/bound.h"
#include "top_k/cuda/args.h"

namespace quantjit::gpu {

template <class Spec, U32 kQueries>
class Survivors {
 public:
  QJ_INLINE Survivors(const SearchArgs& args, U64 first_row)
      : args_(args), row_(first_row + lane_index() / 4) {
    QJ_UNROLL
    for (U32 i = 0; i < kRows; ++i) {
      const U64 row = row_ + U64{8} * i;
      const bool is_wanted = row < args.rows && (args.allow_stride != 0 || is_allowed(0, row));
      // The table's first row, which stays in the cache, stands in for one that is not wanted.
      addresses_[i] = args.table + (is_wanted ? row * Spec::kStride : 0);
      if (is_wanted) bits_ |= U64{own_queries()} << 16 * i;
    }
    if constexpr (Spec::kUsesBound) {
      if (ballot(bits_ != 0) != 0) bits_ &= ~discarded();
    }
    for (U64 rest = args.allow_stride == 0 ? 0 : bits_; rest != 0; rest &= rest - 1) {
      const Candidate pair = pair_at(lowest_set_bit(rest));
      if (!is_allowed(args.first_query + pair.query, pair.row)) bits_ &= ~(rest & (0 - rest));
    }
  }

  QJ_INLINE bool are_left() const { return bits_ != 0; }
  QJ_INLINE Candidate take() {
    const U32 bit = lowest_set_bit(bits_);
    bits_ &= bits_ - 1;
    return pair_at(bit);
  }

 private:
  using Decoder = RowDecoder<Spec>;
  static constexpr U32 kRows = 4;
  static constexpr U32 kEights = kQueries / 8;
  using Sums = Array<Array<Array<U32, 4>, kEights>, kRows / 2>;

  /// A lane's mask of pairs has 16 bits for each of its rows, one for each of its queries.
  QJ_INLINE static U32 query_at(U32 bit) { return bit / 2 * 8 + lane_index() % 4 * 2 + bit % 2; }
  QJ_INLINE Candidate pair_at(U32 bit) const {
    return {static_cast<U32>(row_) + bit / 16 * 8, query_at(bit % 16)};
  }
  QJ_INLINE U32 own_queries() const {
    const U32 rest = args_.query_count % 8;
    const U32 before = least(lane_index() % 4 * 2, rest);
    return (1U << (args_.query_count / 8 * 2 + least(rest - before, 2U))) - 1;
  }

  QJ_INLINE bool is_allowed(U64 query, U64 row) const {
    if (args_.allow == nullptr) return true;
    const U8* mask = args_.allow + query * args_.allow_stride;
    if (args_.is_allow_in_bits) return (read_only(mask + row / 8) >> row % 8 & 1) != 0;
    return read_only(mask + row) != 0;
  }

  /// Four of a piece's 16 codes, as bytes.
  QJ_INLINE static U32 word_of(const typename Decoder::Piece& piece, U32 index) {
    constexpr U32 kPerByte = 8 / Spec::kBits;
    constexpr U32 kMask = ((1U << Spec::kBits) - 1) * 0x01010101;
    return piece[index / kPerByte] >> index % kPerByte * Spec::kBits & kMask;
  }

  /// Fetches all its columns before it multiplies any, so that their trips to memory overlap.
  template <U32 kChunks>
  QJ_INLINE void multiply(Sums& sums, U32 first_column) const {
    const U32 column = first_column + lane_index() % 4 * 16;
    Array<Array<typename Decoder::Piece, kRows>, kChunks> codes;
    QJ_UNROLL
    for (U32 i = 0; i < kChunks * kRows; ++i) {
      codes[i % kChunks][i / kChunks] = Decoder::load_piece(
          addresses_[i / kChunks], Decoder::readable_column(column + i % kChunks * kChunkColumns));
    }
    QJ_UNROLL
    for (U32 i = 0; i < kChunks * kEights; ++i) {
      const U32 eight = i % kEights;
      if (8 * eight >= args_.query_count) continue;
      const U32 offset = (8 * eight + lane_index() / 4) * Spec::kPaddedDim + column;
      const auto weights =
          read_only(&at<Vector<U32, 4>>(args_.weights, offset + i / kEights * kChunkColumns));
      QJ_UNROLL
      for (U32 j = 0; j < kRows; ++j) {
        const auto& upper = codes[i / kEights][j / 2 * 2];
        const auto& lower = codes[i / kEights][j / 2 * 2 + 1];
        const U32 word = j % 2 * 2;
        multiply_bytes(sums[j / 2][eight],
                       {{word_of(upper, word), word_of(lower, word), word_of(upper, word + 1),
                         word_of(lower, word + 1)}},
                       weights[word], weights[word + 1]);
      }
    }
  }

  QJ_INLINE U64 discarded() const {
    constexpr U32 kStep = 2 * kChunkColumns;
    constexpr U32 kWhole = Spec::kPaddedDim / kStep * kStep;
    Array<Terms, kRows> terms;
    QJ_UNROLL
    for (U32 i = 0; i < kRows; ++i) terms[i] = Decoder::load_terms(addresses_[i]);
    Sums sums{};
    QJ_NO_UNROLL
    for (U32 column = 0; column != kWhole; column += kStep) multiply<2>(sums, column);
    if constexpr (kWhole != Spec::kPaddedDim) multiply<1>(sums, kWhole);
    auto signs = filled<U32, kRows>(0);
    QJ_UNROLL
    for (U32 bit = 0; bit < 2 * kEights; ++bit) {
      if (bit / 2 * 8 >= args_.query_count) continue;
      const BoundTerms query = shared_memory<ScanMemory>().terms[query_at(bit)];
      QJ_UNROLL
      for (U32 i = 0; i < kRows; ++i) {
        const U32 sum = sums[i / 2][bit / 2][i % 2 * 2 + bit % 2] + static_cast<U32>(query.start);
        const float margin = fused(terms[i].scale, static_cast<float>(static_cast<int>(sum)),
                                   fused(terms[i].bias, query.scaled_sum, query.offset));
        signs[i] |= as_bits(margin) >> 31 << bit;
      }
    }
    U64 bits = 0;
    QJ_UNROLL
    for (U32 i = 0; i < kRows; ++i) {
      if (bound::flaws_of_row(U64{as_bits(terms[i].bias)} << 32 | as_bits(terms[i].scale)) == 0)
        bits |= U64{signs[i]} << 16 * i;
    }
    return bits;
  }

  const SearchArgs& args_;
  U64 row_;
  Array<const U8*, kRows> addresses_;
  U64 bits_ = 0;
};

}  // namespace quantjit::gpu
