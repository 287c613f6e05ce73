// The main job: sums of 8-bit rows, with all sides on the same ordinary pages.
#include "support/compare.h"
#include "support/lookup_case.h"

namespace quantjit::bench {

void register_cases() {
  for (const std::size_t dim : kSuiteDims) {
    for (const Pattern& pattern : kSuitePatterns) {
#ifndef ONLY_FLOAT16
      add_lookup_case("int8 to fp32", {pattern, dim});
#endif
      add_lookup_case("int8 to fp16", {.pattern = pattern, .dim = dim, .out = FloatType::float16});
    }
  }
}

}  // namespace quantjit::bench
