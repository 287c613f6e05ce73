// The main job: sums of 8-bit rows in both formats, with all sides on pages of the same size.
#include "support/compare.h"
#include "support/lookup_case.h"

namespace quantjit::bench {
namespace {

void add_cases(LookupCase setup, const std::string& pages) {
  setup.out = FloatType::float16;
  add_lookup_case("int8 to fp16, " + pages, setup);
#ifndef ONLY_FLOAT16
  setup.out = FloatType::float32;
  add_lookup_case("int8 to fp32, " + pages, setup);
  setup.format = RowFormat::int8_inline;
  add_lookup_case("int8_inline to fp32, " + pages, setup);
#endif
}

}  // namespace

// Cases that share a table stand together, so that it is made once.
void register_cases() {
  for (const auto& [pages, name] :
       {std::pair{Pages::small, "4 KB pages"}, {Pages::huge, "huge pages"}}) {
    for (const std::size_t dim : kSuiteDims) {
      for (const Pattern& pattern : kSuitePatterns)
        add_cases({.pattern = pattern, .dim = dim, .pages = pages}, name);
    }
  }
}

}  // namespace quantjit::bench
