#include "support/tables.h"

#include <sys/mman.h>

#include <optional>

#include "ref/floats.h"
#include "ref/row_geometry.h"
#include "support/compare.h"
#include "support/data.h"

namespace quantjit::bench {

EmbeddingTable make_table(const TableSpec& spec) {
  const ref::RowGeometry row = ref::geometry_of(spec);
  const std::size_t size = must(packed_size(spec));
  void* memory =
      mmap(nullptr, size + 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(memory != MAP_FAILED, "no memory for a table");
  madvise(memory, size, MADV_NOHUGEPAGE);
  auto* bytes = static_cast<std::uint8_t*>(memory);
  for (std::size_t i = 0; i * 8 < size; ++i) ref::store(bytes, i, random_bits());
  for (std::size_t i = 0; i < spec.rows; ++i) {
    const float width = 2 + static_cast<float>(random_below(1000)) * 1e-3F;
    std::uint8_t* terms = bytes + i * row.stride + row.terms_offset;
    ref::store_float(terms, row.float_type, 0, 2 * width / row.largest_code());
    ref::store_float(terms, row.float_type, 1, -width);
  }
  const std::shared_ptr<void> owner(memory, [size](void* address) { munmap(address, size + 8); });
  return must(EmbeddingTable::from_packed({bytes, size}, spec, owner));
}

const EmbeddingTable& shared_table(const TableSpec& spec) {
  static std::optional<EmbeddingTable> table;
  if (!table || table->spec().rows != spec.rows || table->spec().dim != spec.dim ||
      table->spec().format != spec.format) {
    table.reset();
    table = make_table(spec);
  }
  return *table;
}

namespace {

/// With `kSteps` known, as a generated kernel knows it, the loops over a row's lines unroll.
template <std::size_t kSteps, class Index>
void touch_unrolled(const EmbeddingTable& table, std::span<const Index> indices) {
  const std::size_t stride = table.spec().row_stride;
  if constexpr (kSteps < 18) {
    if (kSteps * 64 + 8 < stride) return touch_unrolled<kSteps + 1>(table, indices);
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
  const bool is_large = table.packed().size() > (std::size_t{1} << 20);
  const std::size_t ahead = is_large ? std::min(indices.size(), 256 / (kSteps + 1)) : 0;
  const std::size_t last_prefetching = is_large ? indices.size() - ahead : 0;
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
void touch_rows(const EmbeddingTable& table, std::span<const Index> indices) {
  touch_unrolled<1>(table, indices);
}

template void touch_rows(const EmbeddingTable&, std::span<const std::int32_t>);
template void touch_rows(const EmbeddingTable&, std::span<const std::int64_t>);

}  // namespace quantjit::bench
