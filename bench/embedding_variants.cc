// The cases beside the suite: other options and formats, the compatibility header, and unequal
// pages.
#include "support/compare.h"
#include "support/lookup_case.h"

namespace quantjit::bench {
namespace {

void add_options(std::size_t dim) {
  add_lookup_case("int8 options", {.pattern = kRanking, .dim = dim, .weighted = true}, "weighted");
  add_lookup_case("int8 options", {.pattern = kRanking, .dim = dim, .index = IndexType::int64},
                  "int64");
  add_lookup_case("int8 options", {.pattern = kRanking, .dim = dim, .varying_lengths = true},
                  "varying");
#ifdef QUANTJIT_WITH_PEERS
  add_lookup_case("FBGEMM against itself",
                  {.pattern = kRanking, .dim = dim, .subject = Subject::fbgemm});
#endif
}

void add_compat_suite(std::size_t dim) {
  for (const Pattern& pattern : kSuitePatterns) {
    for (const auto& [out, name] :
         {std::pair{FloatType::float32, " fp32"}, {FloatType::float16, " fp16"}}) {
      add_lookup_case(
          std::string("compat header") + name,
          {.pattern = pattern, .dim = dim, .out = out, .subject = Subject::compat_header});
    }
  }
}

void add_narrow_rows(std::size_t dim) {
  for (const auto& [format, name] :
       {std::pair{RowFormat::int4, "int4"}, {RowFormat::int2, "int2"}}) {
    LookupCase setup{.pattern = kRanking, .dim = dim, .format = format};
    add_lookup_case("narrow rows", setup, name);
    setup.subject = Subject::compat_header;
    add_lookup_case("compat header narrow rows", setup, name);
  }
}

void add_float8_rows(std::size_t dim) {
  for (const auto& [format, name] :
       {std::pair{RowFormat::float8_e4m3, "e4m3 "}, {RowFormat::float8_e5m2, "e5m2 "}}) {
    for (const Pattern& pattern : {kRanking, kSuitePatterns[3], kSuitePatterns[5]}) {
      LookupCase setup{.pattern = pattern, .dim = dim, .format = format};
      add_lookup_case("float8 rows", setup, name + std::string(pattern.name));
      setup.subject = Subject::compat_header;
      add_lookup_case("FP8 through the header", setup, name + std::string(pattern.name));
    }
  }
}

}  // namespace

void register_cases() {
  for (const std::size_t dim : kSuiteDims) {
    add_options(dim);
    add_lookup_case(
        "our huge pages, FBGEMM on 4 KB",
        {.pattern = kRanking, .dim = dim, .pages = Pages::huge, .peer_has_small_pages = true});
    add_compat_suite(dim);
    add_narrow_rows(dim);
    add_float8_rows(dim);
  }
  for (const std::size_t dim : {16U, 100U, 512U, 1024U}) {
    Pattern pattern = kRanking;
    if (dim >= 512) pattern.rows = 1'000'000;
    add_lookup_case("int8 other dimensions", {pattern, dim});
  }
}

}  // namespace quantjit::bench
