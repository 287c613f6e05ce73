// A call's `allow` and `exclude`, as the CPU reads them.
#pragma once

#include <algorithm>
#include <span>

#include "top_k/engine.h"

namespace quantjit {

/// Masks are read for this many rows at a time.
constexpr std::size_t kWordRows = 64;

class AllowMask {
 public:
  AllowMask(const SearchCall& call, std::size_t rows)
      : masks_(call.options.allow),
        stride_(call.allow_stride),
        rows_(rows),
        are_bits_(call.options.allow_format == MaskFormat::bits) {}

  bool is_per_query() const { return stride_ != 0; }
  /// The bits of the rows from `first` on, which is a multiple of kWordRows. Those past the table's
  /// end are 0.
  std::uint64_t word(std::size_t query, std::size_t first) const;
  /// The same for the rows that no mask forbids to all queries.
  std::uint64_t common_word(std::size_t first) const {
    return masks_.empty() || is_per_query() ? in_table(first) : word(0, first);
  }

 private:
  std::uint64_t in_table(std::size_t first) const {
    return ~std::uint64_t{0} >> (kWordRows - std::min(kWordRows, rows_ - first));
  }

  std::span<const std::uint8_t> masks_;
  std::size_t stride_;
  std::size_t rows_;
  bool are_bits_;
};

/// The lists of a group of queries, sorted.
class Exclusions {
 public:
  Exclusions(Carver& memory, std::size_t queries, std::size_t excluded)
      : starts_(memory.take<std::size_t>(queries + 1)),
        rows_(memory.take<std::int64_t>(excluded)),
        room_(excluded) {}

  /// Fails for a bad offset or row in this query's list.
  static void check(const SearchCall& call, std::size_t query, const SearchDesc& desc);
  /// Takes the checked lists of `count` queries from `first` on.
  void assign(const SearchCall& call, std::size_t first, std::size_t count);

  bool may_have_any() const { return room_ != 0; }
  /// `query` counts within the group.
  bool has(std::size_t query, std::int64_t row) const {
    return std::binary_search(rows_ + starts_[query], rows_ + starts_[query + 1], row);
  }

 private:
  std::size_t* starts_;
  std::int64_t* rows_;
  std::size_t room_;
};

/// Copies a query's list of allowed keys to `room`, without repeats or padding.
std::span<const std::int64_t> distinct_allowed_keys(const SearchCall& call, std::size_t query,
                                                    std::int64_t* room);

}  // namespace quantjit
