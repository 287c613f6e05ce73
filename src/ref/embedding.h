// The definition of a pooled lookup. Generated kernels take the same arguments and give the same
// bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <quantjit/embedding.h>

#include "ref/row_geometry.h"

namespace quantjit::ref {

/// Summing the biases apart saves a third of the arithmetic, but the two sums cancel when they
/// meet. Joining them after this many lookups keeps both small.
constexpr std::size_t kBiasBlock = 64;

/// In a long bag the same rows come again and again, and their rounding errors add up. So after
/// this many lookups the sums move to a second set of totals, and start afresh.
constexpr std::size_t kCarryBlock = 8 * kBiasBlock;

enum class SumOrder {
  biases_apart,
  fbgemm,  ///< sum = fma(scale, code, sum + bias), from zero.
};

/// Everything that a kernel is specialised to.
struct EmbeddingShape {
  RowGeometry row;
  Pooling mode = Pooling::sum;
  OutputFormat output = {};
  /// Without a type there are no indices: each position is its own row number.
  std::optional<IndexType> index_type = {};
  std::optional<WeightFormat> weights = {};
  bool bounds_are_lengths = false;
  bool has_padding = false;
  bool prunes_minus_one = false;
  bool has_row_map = false;
  bool skips_bad_indices = false;
  SumOrder order = SumOrder::biases_apart;
};

/// A run of consecutive bags in one table. Positions count from the start of `indices`.
struct EmbeddingArgs {
  const std::uint8_t* table = nullptr;
  std::uint64_t rows = 0;
  std::uint64_t index_limit = 0;  ///< The size of the row map if there is one, or else `rows`.
  const std::int32_t* row_map = nullptr;
  std::int64_t padding_idx = 0;

  const void* indices = nullptr;
  const float* weights = nullptr;
  std::uint64_t weight_count = 0;
  std::uint64_t begin = 0;  ///< Where the first bag starts.
  std::uint64_t end = 0;    ///< Where the last bag ends. Nothing beyond is read.
  /// The end or length of each bag but the last, unchecked. Unused without pooling.
  const void* bounds = nullptr;
  std::uint64_t bounds_bytes = 0;
  std::uint64_t bound_size = 0;  ///< 4 or 8.

  void* out = nullptr;
  std::uint64_t out_stride_bytes = 0;
};

/// Returned for a bad index or bound. The caller then finds the cause, off the fast path.
constexpr std::uint64_t kLookupFailed = ~std::uint64_t{0};

/// What one index stands for.
struct Lookup {
  enum Kind { live, padding, pruned, bad_index, bad_map_entry } kind;
  std::int64_t row = 0;
};
Lookup resolve(const EmbeddingShape& shape, const EmbeddingArgs& args, std::int64_t index);

/// Returns the number of bad indices skipped, or kLookupFailed.
std::uint64_t look_up(const EmbeddingShape& shape, const EmbeddingArgs& args);

}  // namespace quantjit::ref
