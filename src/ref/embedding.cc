#include "ref/embedding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ref/floats.h"

namespace quantjit::ref {
namespace {

/// Columns are independent. Taking this many at a time only keeps their sums on the stack.
constexpr std::size_t kColumns = 256;

/// Pools a range of columns over the live rows of one bag.
class Pool {
 public:
  Pool(const EmbeddingShape& shape, std::size_t first_column)
      : shape_(shape),
        first_column_(first_column),
        count_(std::min(kColumns, shape.row.dim - first_column)) {}

  void take(const std::uint8_t* row, std::optional<float> weight) {
    const bool is_first = empty_ && shape_.order == SumOrder::biases_apart;
    if (shape_.row.quantized()) {
      take_codes(row, weight, is_first);
    } else {
      take_floats(row, weight, is_first);
    }
    empty_ = false;
  }

  /// Blocks count every lookup that follows the first live one, skipped or not.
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
      if (shape_.mode == Pooling::mean && !empty_) sums_[i] *= 1.0F / static_cast<float>(divisor);
      store_output(out, shape_.output, first_column_ + i, sums_[i]);
    }
  }

 private:
  float code(const std::uint8_t* row, std::size_t i) const {
    const std::size_t bit = (first_column_ + i) * shape_.row.bits;
    const unsigned byte = row[shape_.row.values_offset + bit / 8];
    return static_cast<float>((byte >> bit % 8) & ((1U << shape_.row.bits) - 1));
  }

  void take_codes(const std::uint8_t* row, std::optional<float> weight, bool is_first) {
    float scale = load_float(row + shape_.row.terms_offset, shape_.row.float_type, 0);
    float bias = load_float(row + shape_.row.terms_offset, shape_.row.float_type, 1);
    if (weight) {
      scale *= *weight;
      bias *= *weight;
    }
    const auto update = [&](auto rule) {
      for (std::size_t i = 0; i < count_; ++i) sums_[i] = rule(sums_[i], code(row, i));
    };
    if (is_first) {
      update([&](float /*sum*/, float code) { return std::fma(scale, code, bias); });
    } else if (shape_.mode == Pooling::max) {
      update([&](float sum, float code) { return maximum(sum, std::fma(scale, code, bias)); });
    } else if (shape_.order == SumOrder::fbgemm) {
      update([&](float sum, float code) { return std::fma(scale, code, sum + bias); });
    } else {
      update([&](float sum, float code) { return std::fma(scale, code, sum); });
      biases_ = biases_.value_or(-0.0F) + bias;
    }
  }

  void take_floats(const std::uint8_t* row, std::optional<float> weight, bool is_first) {
    for (std::size_t i = 0; i < count_; ++i) {
      const float value = load_float(row, shape_.row.float_type, first_column_ + i);
      if (is_first) {
        sums_[i] = weight ? value * *weight : value;
      } else if (shape_.mode == Pooling::max) {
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
    if (shape_.mode == Pooling::max || shape_.order == SumOrder::fbgemm) return;
    for (std::size_t i = 0; i < count_; ++i) {
      totals_[i] = carried_ ? totals_[i] + sums_[i] : sums_[i];
      sums_[i] = -0.0F;
    }
    carried_ = true;
  }

  const EmbeddingShape& shape_;
  std::size_t first_column_;
  std::size_t count_;
  std::array<float, kColumns> sums_{};
  std::array<float, kColumns> totals_;  // NOLINT(*-member-init): see `carried_`
  bool carried_ = false;
  std::optional<float> biases_;
  std::size_t since_first_ = 0;
  bool empty_ = true;
};

struct Bag {
  std::uint64_t begin;
  std::uint64_t end;
  void* out;
};

std::optional<float> weight_at(const EmbeddingShape& shape, const EmbeddingArgs& args,
                               const Bag& bag, std::uint64_t position) {
  if (!shape.weights) return std::nullopt;
  const bool positional = shape.weights == WeightFormat::positional;
  return load<float>(args.weights, positional ? position - bag.begin : position);
}

std::uint64_t pool_columns(const EmbeddingShape& shape, const EmbeddingArgs& args, const Bag& bag,
                           std::size_t first_column) {
  Pool pool(shape, first_column);
  std::uint64_t divisor = bag.end - bag.begin;
  std::uint64_t skipped = 0;
  for (std::uint64_t position = bag.begin; position < bag.end; ++position) {
    pool.next_lookup();
    const Lookup lookup =
        resolve(shape, args,
                shape.index_type ? load_index(args.indices, *shape.index_type, position)
                                 : static_cast<std::int64_t>(position));
    if (lookup.kind == Lookup::live) {
      pool.take(args.table + static_cast<std::size_t>(lookup.row) * shape.row.stride,
                weight_at(shape, args, bag, position));
    } else if (lookup.kind == Lookup::padding) {
      --divisor;
    } else if (lookup.kind != Lookup::pruned) {
      if (!shape.skips_bad_indices) return kLookupFailed;
      ++skipped;
    }
  }
  pool.store(bag.out, divisor);
  return skipped;
}

std::uint64_t end_of_bag(const EmbeddingShape& shape, const EmbeddingArgs& args, std::size_t number,
                         std::uint64_t begin) {
  if (shape.mode == Pooling::none) return begin + 1;
  if (number * args.bound_size == args.bounds_bytes) return args.end;
  const IndexType type = args.bound_size == 4 ? IndexType::int32 : IndexType::int64;
  const auto bound = static_cast<std::uint64_t>(load_index(args.bounds, type, number));
  return shape.bounds_are_lengths ? begin + bound : bound;
}

}  // namespace

Lookup resolve(const EmbeddingShape& shape, const EmbeddingArgs& args, std::int64_t index) {
  if (shape.has_padding && index == args.padding_idx) return {Lookup::padding};
  if (static_cast<std::uint64_t>(index) >= args.index_limit) {
    return {shape.prunes_minus_one && index == -1 ? Lookup::pruned : Lookup::bad_index};
  }
  if (!shape.has_row_map) return {Lookup::live, index};
  const std::int64_t row = load<std::int32_t>(args.row_map, static_cast<std::size_t>(index));
  if (static_cast<std::uint64_t>(row) < args.rows) return {Lookup::live, row};
  return {row == -1 ? Lookup::pruned : Lookup::bad_map_entry, row};
}

std::uint64_t look_up(const EmbeddingShape& shape, const EmbeddingArgs& args) {
  const std::size_t bags =
      shape.mode == Pooling::none ? args.end - args.begin : args.bounds_bytes / args.bound_size + 1;
  std::uint64_t skipped = 0;
  Bag bag{0, args.begin, nullptr};
  for (std::size_t number = 0; number < bags; ++number) {
    bag = {bag.end, end_of_bag(shape, args, number, bag.end),
           static_cast<char*>(args.out) + number * args.out_stride_bytes};
    if (bag.end < bag.begin || bag.end > args.end) return kLookupFailed;
    if (shape.weights == WeightFormat::positional && bag.end - bag.begin > args.weight_count) {
      return kLookupFailed;
    }
    for (std::size_t column = 0; column < shape.row.dim; column += kColumns) {
      const std::uint64_t outcome = pool_columns(shape, args, bag, column);
      if (outcome == kLookupFailed) return kLookupFailed;
      if (column == 0) skipped += outcome;
    }
  }
  return skipped;
}

}  // namespace quantjit::ref
