// A random top-k search, and its answer by brute force.
#pragma once

#include <vector>

#include <quantjit/top_k.h>

#include "support/expect.h"
#include "support/fuzz.h"

namespace quantjit::test {

/// Tables that strain the prefilter's bound, each in its own way.
enum class Strain {
  none,
  far_from_zero,
  many_decades,
  near_duplicates,
  rising,
  extreme_codes,  ///< Codes of 0 and the top, which line up with the queries' rounding errors.
  tied_levels,    ///< Constant rows, whose bias alone makes the score, and many of them equal.
  any_bits,       ///< Negative, infinite and NaN scales too.
};
inline constexpr std::array kStrains = {
    Strain::none,   Strain::far_from_zero, Strain::many_decades, Strain::near_duplicates,
    Strain::rising, Strain::extreme_codes, Strain::tied_levels,  Strain::any_bits};

struct SearchResults {
  std::vector<float> scores;
  std::vector<std::int64_t> rows;
};

testing::AssertionResult same_results(const SearchResults& actual, const SearchResults& expected);

struct SearchCase {
  SearchCase(Random& random, const TableSpec& table_spec, std::size_t queries_in_batch,
             std::size_t results, Strain strain = Strain::none);
  /// Any format, layout, strain and filters. Rows times dim times batch stays near `work`.
  static SearchCase draw(Random& random, std::size_t work);

  /// Each row is allowed with this chance, in runs of this many rows.
  void draw_masks(Random& random, bool per_query, double share, std::size_t run = 1);
  void draw_exclusions(Random& random);

  /// Scores every row with the reference, and sorts them.
  SearchResults expected() const;
  /// With each buffer against a guard page. `scored` receives the number of exact scores.
  SearchResults run(Isa isa, Executor* executor = nullptr, std::uint64_t* scored = nullptr) const;

  TableSpec spec;
  std::size_t batch;
  std::size_t k;
  Edge edge;
  std::vector<std::uint8_t> packed;
  std::vector<float> queries;
  std::vector<std::uint8_t> allow;
  MaskFormat allow_format = MaskFormat::bytes;
  std::vector<std::int64_t> exclude;
  std::vector<std::int64_t> exclude_offsets;

 private:
  bool may_find(std::size_t query, std::size_t row) const;
};

}  // namespace quantjit::test
