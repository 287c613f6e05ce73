#include "top_k/filters.h"

#include <array>
#include <cstring>

#include "ref/floats.h"
#include "rows/request_fault.h"

namespace quantjit {
namespace {

/// Bit i tells whether byte i is not 0.
std::uint64_t nonzero_bytes(const std::uint8_t* bytes) {
  constexpr std::uint64_t kLowBits = 0x7f7f7f7f7f7f7f7f;
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < kWordRows / 8; ++i) {
    const auto eight = ref::load<std::uint64_t>(bytes, i);
    const std::uint64_t top_bits = (eight | ((eight & kLowBits) + kLowBits)) & ~kLowBits;
    bits |= top_bits * 0x0002040810204081 >> 56 << 8 * i;  // The product lines them up at the top.
  }
  return bits;
}

std::int64_t element_of(IndexSpan span, std::size_t i) {
  return ref::load_index(span.data(), span.type(), i);
}

/// Where a query's list starts, or for `batch` where the last one ends.
std::int64_t list_start(const SearchCall& call, std::size_t query) {
  const IndexSpan offsets = call.options.exclude_offsets;
  if (query < offsets.size()) return element_of(offsets, query);
  const std::size_t all = call.shape.excluded;
  return static_cast<std::int64_t>(offsets.empty() ? all / call.shape.batch * query : all);
}

}  // namespace

std::uint64_t AllowMask::word(std::size_t query, std::size_t first) const {
  const std::uint8_t* mask = masks_.data() + query * stride_ + (are_bits_ ? first / 8 : first);
  const auto read = [&](const std::uint8_t* from) {
    return are_bits_ ? ref::load<std::uint64_t>(from) : nonzero_bytes(from);
  };
  const std::size_t left = rows_ - first;
  if (left >= kWordRows) return read(mask);
  std::array<std::uint8_t, kWordRows> padded{};
  std::memcpy(padded.data(), mask, are_bits_ ? ceil_div(left, 8) : left);
  return read(padded.data()) & in_table(first);
}

void Exclusions::check(const SearchCall& call, std::size_t query, const SearchDesc& desc) {
  const std::size_t table_rows = desc.rows();
  using Fault = gpu::RequestFault;
  const auto all = static_cast<std::int64_t>(call.shape.excluded);
  const std::int64_t begin = list_start(call, query);
  const std::int64_t end = list_start(call, query + 1);
  if (!gpu::is_valid_list(begin, end, all, query == 0, query + 1 == call.shape.batch))
    report_fault({Fault::exclude_offsets, begin, end, call.shape.excluded, query}, {});
  if (desc.table.is_keyed()) return;
  for (auto i = static_cast<std::size_t>(begin); i < static_cast<std::size_t>(end); ++i) {
    const std::int64_t row = element_of(call.options.exclude, i);
    if (row < -1 || row >= static_cast<std::int64_t>(table_rows))
      report_fault({Fault::excluded_row, row, 0, table_rows, query}, {});
  }
}

// The bounds are clamped, since another thread of the caller may have changed the offsets after
// their check.
void Exclusions::assign(const SearchCall& call, std::size_t first, std::size_t count) {
  const bool is_padded = call.options.exclude_offsets.empty();
  auto next = static_cast<std::size_t>(list_start(call, first));
  std::size_t kept = starts_[0] = 0;
  for (std::size_t query = 0; query < count; ++query) {
    const auto end = static_cast<std::size_t>(list_start(call, first + query + 1));
    for (; next < std::min(end, room_); ++next) {
      const std::int64_t row = element_of(call.options.exclude, next);
      if (row != -1 || !is_padded) rows_[kept++] = row;
    }
    starts_[query + 1] = kept;
    std::sort(rows_ + starts_[query], rows_ + kept);
  }
}

std::span<const std::int64_t> distinct_allowed_keys(const SearchCall& call, std::size_t query,
                                                    std::int64_t* room) {
  const bool is_padded = call.options.allows_keys_per_query;
  const std::size_t length = call.shape.allowed_keys;
  std::int64_t* end = room;
  for (std::size_t i = 0; i < length; ++i) {
    const std::int64_t key =
        element_of(*call.options.allow_keys, (is_padded ? query * length : 0) + i);
    if (key != -1 || !is_padded) *end++ = key;
  }
  if (!std::is_sorted(room, end)) std::sort(room, end);
  return {room, std::unique(room, end)};
}

}  // namespace quantjit
