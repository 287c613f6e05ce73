#include "support/tables.h"

#include <sys/mman.h>

#include <cmath>
#include <cstring>
#include <list>
#include <numeric>

#include "base/checks.h"
#include "base/pages.h"
#include "support/compare.h"
#include "support/data.h"

namespace quantjit::bench {
namespace {

/// A table repeats this many rows. It is a prime, so that no two nearby pages are alike.
constexpr std::size_t kDistinctRows = 4093;

const std::vector<float>& gaussian_rows(std::size_t dim) {
  static std::vector<float> values;
  if (values.size() != kDistinctRows * dim) values = gaussians(kDistinctRows * dim);
  return values;
}

EmbeddingTable quantized_rows(RowFormat format, std::size_t dim) {
  return must(EmbeddingTable::quantize(gaussian_rows(dim),
                                       {.rows = kDistinctRows, .dim = dim, .format = format}));
}

std::shared_ptr<std::uint8_t> allocate(std::size_t bytes, Pages pages) {
  const std::size_t size = round_up(bytes, huge_page_size());
  std::shared_ptr<std::uint8_t> memory = allocate_pages(size);
  if (pages == Pages::small) madvise(memory.get(), size, MADV_NOHUGEPAGE);
  return memory;
}

bool is_mostly_on_huge_pages(std::span<const std::uint8_t> memory) {
  return bytes_on_huge_pages(memory) >= memory.size() / 20 * 19;
}

}  // namespace

EmbeddingTable make_table(const TableSpec& spec, Pages pages) {
  const EmbeddingTable source = quantized_rows(spec.format, spec.dim);
  const std::span<const std::uint8_t> block = source.packed();
  const std::size_t size = must(packed_size(spec));
  const std::shared_ptr<std::uint8_t> memory = allocate(size, pages);
  for (std::size_t done = 0; done < size; done += block.size())
    std::memcpy(memory.get() + done, block.data(), std::min(block.size(), size - done));
  const std::span<const std::uint8_t> bytes(memory.get(), size);
  check(pages == Pages::small || is_mostly_on_huge_pages(bytes),
        "Linux has too few huge pages free");
  return must(EmbeddingTable::from_packed(bytes, spec, memory));
}

EmbeddingTable shared_table(const TableSpec& spec, Pages pages) {
  using Key = std::tuple<std::size_t, std::size_t, RowFormat, Pages>;
  static std::list<std::pair<Key, EmbeddingTable>> kept;
  const Key key{spec.rows, spec.dim, spec.format, pages};
  const auto found = std::ranges::find(kept, key, [](const auto& entry) { return entry.first; });
  if (found != kept.end()) {
    kept.splice(kept.begin(), kept, found);
  } else {
    if (kept.size() == 2) kept.pop_back();
    kept.emplace_front(key, make_table(spec, pages));
  }
  return kept.front().second;
}

bool has_huge_pages() {
  const std::shared_ptr<std::uint8_t> memory = allocate(huge_page_size(), Pages::huge);
  *memory = 1;
  return is_mostly_on_huge_pages({memory.get(), huge_page_size()});
}

double percent_error(RowFormat format, std::size_t dim, std::size_t lookups) {
  const std::size_t bags = kDistinctRows / lookups;
  std::vector<std::int32_t> indices(bags * lookups);
  std::iota(indices.begin(), indices.end(), 0);
  const std::vector<std::int32_t> lengths(bags, static_cast<std::int32_t>(lookups));
  std::vector<float> sums(bags * dim);
  const auto plan =
      must(EmbeddingBag::create(quantized_rows(format, dim), {.offsets = OffsetFormat::lengths}));
  must(plan.run({indices, lengths}, sums));

  const std::vector<float>& rows = gaussian_rows(dim);
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    double exact = 0;
    for (std::size_t row = 0; row < lookups; ++row)
      exact += rows[(i / dim * lookups + row) * dim + i % dim];
    error += std::pow(sums[i] - exact, 2);
    norm += exact * exact;
  }
  return 100 * std::sqrt(error / norm);
}

}  // namespace quantjit::bench
