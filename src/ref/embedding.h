// The definition of a pooled lookup.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ref/overlay.h"
#include "ref/row_geometry.h"

namespace quantjit::ref {

/// A bag's biases are summed as one scalar, which saves an addition per value. The sum of the
/// scaled codes and the sum of the biases grow with opposite signs, and cancel when they are added.
/// Adding them after every this many lookups keeps both small, and so keeps the precision.
constexpr std::size_t kBiasBlock = 64;

/// In a long bag the same rows come again and again, and their rounding errors add up. So after
/// this many lookups the sums are moved into a second set of totals, and start from zero again.
constexpr std::size_t kCarryBlock = 8 * kBiasBlock;

enum class SumOrder {
  separate_biases,  ///< The order at the top of this file.
  fbgemm,           ///< sum = fma(scale, code, sum + bias), starting from zero.
};

/// How the rows of a bag become one row of output.
struct PoolingRules {
  RowGeometry row = {};
  Pooling mode = Pooling::sum;
  OutputFormat output = {};
  bool has_padding = false;
  bool prunes_minus_one = false;
  bool has_row_map = false;
  bool skips_bad_indices = false;
  SumOrder order = SumOrder::separate_biases;
  IdMapping ids = IdMapping::rows;
  bool has_fbgemm_bfloat16 = false;  ///< The output is bf16, and ties round away from zero.
};

/// Turns a key into its row's address, or into one of the negative values below. A keyed table is
/// pooled as one that starts at address 0 and has a row at every byte.
class KeyMap {
 public:
  static constexpr std::int64_t kPruned = -1;
  static constexpr std::int64_t kPadding = -2;
  static constexpr std::int64_t kBad = -3;

  virtual std::int64_t address_of(std::int64_t key) const = 0;

 protected:
  ~KeyMap() = default;
};

/// A table's rows, and how indices map to them.
struct Table {
  const std::uint8_t* data = nullptr;
  std::uint64_t rows = 0;
  std::uint64_t index_limit = 0;  ///< The size of the row map if there is one, or else `rows`.
  const std::int32_t* row_map = nullptr;
  std::int64_t padding_idx = 0;
  const Overlay* overlay = nullptr;
  const KeyMap* keys = nullptr;
};

struct Terms {
  float scale;
  float bias;
};
Terms terms_of(const std::uint8_t* row, const RowGeometry& geometry);
/// A quantized row's code, or a float row's value.
float stored_value(const std::uint8_t* row, const RowGeometry& geometry, std::size_t column);
/// Where the row lies, or its stand-in if the table's overlay has one.
const std::uint8_t* address_of(const Table& table, std::size_t row, std::size_t stride);

/// What one index stands for.
struct Lookup {
  enum Kind { live, padding, pruned, bad_index, bad_map_entry } kind;
  std::int64_t row = 0;
};
Lookup resolve(const PoolingRules& rules, const Table& table, std::int64_t index);

struct Bag {
  IndexSpan indices;
  const float* weights = nullptr;  ///< One per index, or null for none.
};

/// Writes the bag's row to `out`. Returns the number of bad indices that it skipped, or nothing if
/// it met one that the rules do not let it skip.
std::optional<std::uint64_t> pool_bag(const PoolingRules& rules, const Table& table, const Bag& bag,
                                      void* out);

}  // namespace quantjit::ref

template <>
inline constexpr auto quantjit::kSpellings<quantjit::ref::SumOrder> = spelled("separate_biases",
                                                                              "fbgemm");

template <>
inline constexpr auto quantjit::kFields<quantjit::ref::PoolingRules> = [] {
  using Rules = ref::PoolingRules;
  return fields(field("", &Rules::row), field("mode", &Rules::mode), field("out_", &Rules::output),
                field("padding", &Rules::has_padding), field("pruning", &Rules::prunes_minus_one),
                field("row_map", &Rules::has_row_map), field("skip", &Rules::skips_bad_indices),
                field("order", &Rules::order), field("ids", &Rules::ids),
                field("ties_away", &Rules::has_fbgemm_bfloat16));
}();
