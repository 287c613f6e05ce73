// Reads and decodes a table's rows. `Spec` holds the constants of rows/cuda/row_constants.h.
#pragma once

#include "cuda/values.cuh"

namespace quantjit::gpu {

struct Terms {
  float scale;
  float bias;
};

/// Reads the first `count` of kBytes bytes. The address and `count` are multiples of kAlignment.
template <U32 kBytes, U32 kAlignment>
QJ_INLINE Array<U32, kBytes / 4> load_bytes(const U8* from, U32 count) {
  constexpr U32 kStep = least(kBytes, kAlignment);
  auto words = filled<U32, kBytes / 4>(0);
  QJ_UNROLL
  for (U32 i = 0; i < kBytes; i += kStep) {
    if (i != 0 && i >= count) continue;
    if constexpr (kStep > 4) {
      const auto part = read_only(&at<Vector<U32, kStep / 4>>(from, i));
      QJ_UNROLL
      for (U32 j = 0; j < kStep / 4; ++j) words[i / 4 + j] = part[j];
    } else if constexpr (kStep == 4) {
      words[i / 4] = read_only(&at<U32>(from, i));
    } else if constexpr (kStep == 2) {
      words[i / 4] |= U32{read_only(&at<U16>(from, i))} << i % 4 * 8;
    } else {
      words[i / 4] |= U32{read_only(from + i)} << i % 4 * 8;
    }
  }
  return words;
}

template <class Spec>
struct RowDecoder : Spec {
  static constexpr bool kIsFloat8 = Spec::kFloat8ExponentBits != 0;
  static constexpr bool kIsQuantized = Spec::kBits <= 8 && !kIsFloat8;
  static constexpr auto kFloats = static_cast<Floats>(Spec::kFloatType);
  static constexpr U32 kPieceBytes = Spec::kValues * Spec::kBits / 8;
  static constexpr U32 kValueBytes = pieces(Spec::kDim * Spec::kBits, 8);
  static constexpr U32 kTermBytes = Spec::kHasInlineTerms ? 32 : 2 * size_of(kFloats);

  /// One lane's values of one row.
  using Piece = Array<U32, kPieceBytes / 4>;

  /// A lane beyond the row's end reads the last piece again, and stores nothing.
  QJ_INLINE static U32 readable_column(U32 column) {
    return least(column, (Spec::kDim - 1) / Spec::kValues * Spec::kValues);
  }

  QJ_INLINE static Piece load_piece(const U8* row, U32 column) {
    const U32 offset = column * Spec::kBits / 8;
    const U32 count = kValueBytes % kPieceBytes == 0 ? kPieceBytes : kValueBytes - offset;
    return load_bytes<kPieceBytes, Spec::kAlignment>(row + Spec::kValuesOffset + offset, count);
  }

  QJ_INLINE static Terms load_terms(const U8* row) {
    const auto words =
        load_bytes<kTermBytes, Spec::kAlignment>(row + Spec::kTermsOffset, kTermBytes);
    if constexpr (Spec::kHasInlineTerms) {
      // The product moves the lowest bits of a word's four bytes side by side, into its top nibble.
      U32 bits = 0;
      QJ_UNROLL
      for (U32 i = 0; i < 8; ++i) bits |= (words[i] & 0x01010101) * 0x10204080 >> 28 << 4 * i;
      return {as_float(bits << 16), as_float(bits & 0xffff0000)};
    } else {
      return {float_in(words, kFloats, 0), float_in(words, kFloats, 1)};
    }
  }

  /// It goes through fp16, as ref::Float8Widening describes. The two halves of a register are
  /// worked on at once, and the compiler shares that between the calls for them.
  QJ_INLINE static float float8_in(U32 word, U32 byte) {
    U32 pair = (byte % 2 == 0 ? word << 8 : word) & 0xff00ff00;
    if constexpr (Spec::kFloat8ExponentBits == 4) {
      // Adding one to the mantissa carries into bit 14 only for the NaN, and so fills its exponent.
      const U32 magnitudes = pair >> 1 & 0x3f803f80;
      pair = (pair & 0x80008000) | magnitudes | ((magnitudes + 0x00800080) & 0x40004000);
    }
    const float value = from_float16(static_cast<U16>(pair >> byte / 2 * 16));
    return Spec::kFloat8ExponentBits == 4 ? 256 * value : value;
  }

  /// The code or the float at `i`. A code is put into the low bits of 2^23, which is then taken
  /// away, since the GPU converts integers at a fraction of the rate at which it adds.
  QJ_INLINE static float value_in(const Piece& piece, U32 i) {
    constexpr U32 kTwoToThe23 = 0x4b000000;
    if constexpr (kIsFloat8) {
      return float8_in(piece[i / 4], i % 4);
    } else if constexpr (Spec::kBits == 8) {
      return as_float(pick_bytes(piece[i / 4], kTwoToThe23, 0x7650 + i % 4)) - 0x1p23F;
    } else if constexpr (kIsQuantized) {
      const U32 bit = i * Spec::kBits;
      return as_float((piece[bit / 32] >> bit % 32 & ((1U << Spec::kBits) - 1)) | kTwoToThe23) -
             0x1p23F;
    } else {
      return float_in(piece, kFloats, i);
    }
  }
};

}  // namespace quantjit::gpu
