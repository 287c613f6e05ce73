#include "ref/embedding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ref/floats.h"
#include "ref/inline_rows.h"

namespace quantjit::ref {
namespace {

/// Columns are independent. Taking this many at a time only keeps their sums on the stack.
constexpr std::size_t kColumns = 256;

/// Pools a range of columns over the live rows of one bag.
class Pool {
 public:
  Pool(const PoolingRules& rules, std::size_t first_column)
      : rules_(rules),
        first_column_(first_column),
        count_(std::min(kColumns, rules.row.dim - first_column)) {}

  void take(const std::uint8_t* row, std::optional<float> weight) {
    const bool is_first = empty_ && rules_.order == SumOrder::separate_biases;
    if (rules_.row.quantized()) {
      take_codes(row, weight, is_first);
    } else {
      take_floats(row, weight, is_first);
    }
    empty_ = false;
  }

  /// Called before each lookup. Both kinds of block start after the first live row, and count
  /// every lookup from there, whether it has a row or not.
  void next_lookup() {
    if (empty_) return;
    if (since_first_ % kBiasBlock == 0) fold_biases();
    if (since_first_ % kCarryBlock == 0 && since_first_ != 0) carry();
    ++since_first_;
  }

  void store(void* out, std::uint64_t divisor) {
    fold_biases();
    for (std::size_t i = 0; i < count_; ++i) {
      if (carried_) sums_[i] += totals_[i];
      if (rules_.mode == Pooling::mean && !empty_) sums_[i] *= 1.0F / static_cast<float>(divisor);
      if (rules_.has_fbgemm_bfloat16) sums_[i] = round_ties_away(sums_[i]);
      store_output(out, rules_.output, first_column_ + i, sums_[i]);
    }
  }

 private:
  void take_codes(const std::uint8_t* row, std::optional<float> weight, bool is_first) {
    const Terms terms = terms_of(row, rules_.row);
    float scale = terms.scale;
    float bias = terms.bias;
    if (weight) {
      scale *= *weight;
      bias *= *weight;
    }
    const auto update = [&](auto rule) {
      for (std::size_t i = 0; i < count_; ++i)
        sums_[i] = rule(sums_[i], stored_value(row, rules_.row, first_column_ + i));
    };
    if (is_first) {
      update([&](float /*sum*/, float code) { return std::fma(scale, code, bias); });
    } else if (rules_.mode == Pooling::max) {
      update([&](float sum, float code) { return maximum(sum, std::fma(scale, code, bias)); });
    } else if (rules_.order == SumOrder::fbgemm) {
      update([&](float sum, float code) { return std::fma(scale, code, sum + bias); });
    } else {
      update([&](float sum, float code) { return std::fma(scale, code, sum); });
      biases_ = biases_.value_or(-0.0F) + bias;
    }
  }

  void take_floats(const std::uint8_t* row, std::optional<float> weight, bool is_first) {
    for (std::size_t i = 0; i < count_; ++i) {
      const float value = stored_value(row, rules_.row, first_column_ + i);
      if (is_first) {
        sums_[i] = weight ? value * *weight : value;
      } else if (rules_.mode == Pooling::max) {
        sums_[i] = maximum(sums_[i], value);
      } else {
        sums_[i] = weight ? std::fma(value, *weight, sums_[i]) : sums_[i] + value;
      }
    }
  }

  void fold_biases() {
    if (!biases_) return;
    for (std::size_t i = 0; i < count_; ++i) sums_[i] += *biases_;
    biases_.reset();
  }

  void carry() {
    if (rules_.mode == Pooling::max || rules_.order == SumOrder::fbgemm) return;
    for (std::size_t i = 0; i < count_; ++i) {
      totals_[i] = carried_ ? totals_[i] + sums_[i] : sums_[i];
      sums_[i] = -0.0F;
    }
    carried_ = true;
  }

  const PoolingRules& rules_;
  std::size_t first_column_;
  std::size_t count_;
  std::array<float, kColumns> sums_{};
  std::array<float, kColumns> totals_;  // NOLINT(*-member-init): see `carried_`
  bool carried_ = false;
  std::optional<float> biases_;
  std::size_t since_first_ = 0;
  bool empty_ = true;
};

std::optional<std::uint64_t> pool_columns(const PoolingRules& rules, const Table& table,
                                          const Bag& bag, std::size_t first_column, void* out) {
  Pool pool(rules, first_column);
  std::uint64_t divisor = bag.indices.size();
  std::uint64_t skipped = 0;
  for (std::size_t i = 0; i < bag.indices.size(); ++i) {
    pool.next_lookup();
    const Lookup lookup =
        resolve(rules, table, load_index(bag.indices.data(), bag.indices.type(), i));
    if (lookup.kind == Lookup::live) {
      pool.take(address_of(table, static_cast<std::size_t>(lookup.row), rules.row.stride),
                bag.weights != nullptr ? std::optional(load<float>(bag.weights, i)) : std::nullopt);
    } else if (lookup.kind == Lookup::padding) {
      --divisor;
    } else if (lookup.kind != Lookup::pruned) {
      if (!rules.skips_bad_indices) return std::nullopt;
      ++skipped;
    }
  }
  pool.store(out, divisor);
  return skipped;
}

}  // namespace

Terms terms_of(const std::uint8_t* row, const RowGeometry& geometry) {
  const bool is_inline = geometry.has_inline_terms();
  const std::uint32_t bits = is_inline ? inline_terms(row) : 0;
  const void* terms = is_inline ? static_cast<const void*>(&bits) : row + geometry.terms_offset;
  const FloatType type = is_inline ? FloatType::bfloat16 : geometry.float_type;
  return {load_float(terms, type, 0), load_float(terms, type, 1)};
}

float stored_value(const std::uint8_t* row, const RowGeometry& geometry, std::size_t column) {
  if (geometry.is_float8()) return from_float8(row[column], geometry.float8);
  if (!geometry.quantized()) return load_float(row, geometry.float_type, column);
  const std::size_t bit = column * geometry.bits;
  const unsigned byte = row[geometry.values_offset + bit / 8];
  return static_cast<float>((byte >> bit % 8) & ((1U << geometry.bits) - 1));
}

const std::uint8_t* address_of(const Table& table, std::size_t row, std::size_t stride) {
  const std::size_t entry = table.overlay == nullptr ? 0 : table.overlay->find(row);
  const std::uint64_t offset = entry == 0 ? row * stride : table.overlay->entries[entry].offset;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the row may lie in another allocation
  return reinterpret_cast<const std::uint8_t*>(reinterpret_cast<std::uintptr_t>(table.data) +
                                               offset);
}

Lookup resolve(const PoolingRules& rules, const Table& table, std::int64_t index) {
  const auto limit = static_cast<std::int64_t>(table.index_limit);
  if (table.keys != nullptr) index = table.keys->address_of(index);
  if (rules.ids != IdMapping::rows && !(rules.prunes_minus_one && index == -1)) {
    index = rules.ids == IdMapping::signed_modulo
                ? (index % limit + limit) % limit
                : static_cast<std::int64_t>(static_cast<std::uint64_t>(index) % table.index_limit);
  }
  if (rules.has_padding && index == table.padding_idx) return {Lookup::padding};
  if (static_cast<std::uint64_t>(index) >= table.index_limit) {
    return {rules.prunes_minus_one && index == -1 ? Lookup::pruned : Lookup::bad_index};
  }
  if (!rules.has_row_map) return {Lookup::live, index};
  const std::int64_t row = load<std::int32_t>(table.row_map, static_cast<std::size_t>(index));
  if (static_cast<std::uint64_t>(row) < table.rows) return {Lookup::live, row};
  return {row == -1 ? Lookup::pruned : Lookup::bad_map_entry, row};
}

std::optional<std::uint64_t> pool_bag(const PoolingRules& rules, const Table& table, const Bag& bag,
                                      void* out) {
  std::optional<std::uint64_t> skipped = 0;
  for (std::size_t column = 0; column < rules.row.dim && skipped; column += kColumns)
    skipped = pool_columns(rules, table, bag, column, out);
  return skipped;
}

}  // namespace quantjit::ref
