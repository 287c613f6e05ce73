// One table, one pattern of lookups, timed against its rivals.
#pragma once

#include <array>
#include <cstddef>
#include <string>

#include <quantjit/embedding.h>

#include "support/tables.h"

namespace quantjit::bench {

struct Pattern {
  const char* name;
  std::size_t bags;
  std::size_t lookups;  ///< Per bag.
  std::size_t rows = 4'000'000;
  bool skewed = false;  ///< 2% of the rows take half of the lookups.
};

constexpr Pattern kRanking{"ranking", 256, 20};
constexpr std::array<Pattern, 7> kSuitePatterns = {{{"classic", 10, 100},
                                                    kRanking,
                                                    {"skewed", 256, 20, 4'000'000, true},
                                                    {"one-hot", 256, 1},
                                                    {"tiny", 8, 4},
                                                    {"mid-sized", 256, 20, 30'000},
                                                    {"cached", 256, 20, 1000}}};
constexpr std::array<std::size_t, 4> kSuiteDims = {32, 64, 128, 256};

/// Who plays quantjit's part.
enum class Subject {
  plan,
  compat_header,
  fbgemm,  ///< Against itself, to show that the method is fair.
};

struct LookupCase {
  Pattern pattern;
  std::size_t dim;
  RowFormat format = RowFormat::int8;
  FloatType out = FloatType::float32;
  IndexType index = IndexType::int32;
  bool weighted = false;
  bool varying_lengths = false;  ///< Uniform from none to twice the pattern's.
  Subject subject = Subject::plan;
  Pages pages = Pages::small;
  bool peer_has_small_pages = false;  ///< Whatever we have.
};

/// Registers "group/pattern dim", unless it needs huge pages and there are none.
void add_lookup_case(const std::string& group, const LookupCase& setup,
                     const std::string& label = "");

}  // namespace quantjit::bench
