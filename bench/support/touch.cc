#include "support/touch.h"

#include <benchmark/benchmark.h>

#include <algorithm>

namespace quantjit::bench {
namespace {

/// With `kSteps` known, as a generated kernel knows it, the loops over a row's lines unroll.
template <std::size_t kSteps, class Index>
void touch_unrolled(const EmbeddingTable& table, std::span<const Index> indices,
                    std::size_t window) {
  const std::size_t stride = table.spec().row_stride;
  if constexpr (kSteps < 18) {
    if (kSteps * 64 + 8 < stride) return touch_unrolled<kSteps + 1>(table, indices, window);
  }
  const auto for_lines = [stride, rows = table.packed().data()](Index index, auto visit) {
    const std::uint8_t* row = rows + static_cast<std::size_t>(index) * stride;
#pragma GCC unroll 18
    for (std::size_t i = 0; i < kSteps; ++i) visit(row + 64 * i);
    visit(row + stride - 1);
  };
  const auto prefetch = [](const std::uint8_t* byte) {
    __builtin_prefetch(byte);
    asm volatile("");  // GCC drops calls to a function that does nothing but prefetch.
  };
  const std::size_t ahead = std::min(indices.size(), window / (kSteps + 1));
  const std::size_t last_prefetching = ahead == 0 ? 0 : indices.size() - ahead;
  unsigned sum = 0;
  for (std::size_t i = 0; i < ahead; ++i) for_lines(indices[i], prefetch);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (i < last_prefetching) for_lines(indices[i + ahead], prefetch);
    for_lines(indices[i], [&sum](const std::uint8_t* byte) { sum += *byte; });
  }
  benchmark::DoNotOptimize(sum);
}

}  // namespace

template <class Index>
void touch_rows(const EmbeddingTable& table, std::span<const Index> indices, std::size_t window) {
  touch_unrolled<1>(table, indices, window);
}

template void touch_rows(const EmbeddingTable&, std::span<const std::int32_t>, std::size_t);
template void touch_rows(const EmbeddingTable&, std::span<const std::int64_t>, std::size_t);

}  // namespace quantjit::bench
