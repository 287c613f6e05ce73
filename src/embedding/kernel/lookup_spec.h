// What a CPU kernel for lookups is specialised to, and the arguments that it takes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ref/embedding.h"

namespace quantjit {

/// How a generated kernel prefetches rows.
struct Lookahead {
  std::size_t rows = 0;  ///< How many lookups ahead; 0 for no prefetching.
  /// A row is prefetched this many times, each time at half the distance. A prefetch that the core
  /// drops would otherwise cost a whole trip to memory, with no other miss to overlap it.
  std::size_t attempts = 1;
  /// The first attempt is made for this many rows at once, so that their page walks overlap. It is
  /// at most `rows`, and 1 unless there are further attempts.
  std::size_t burst_rows = 1;
  /// If this is not 0, the attempts fetch into L2, and one more brings the row from there into L1,
  /// this many lookups ahead. It is less than the distance of any of them.
  std::size_t rows_into_l1 = 0;
  std::size_t row_alignment = 1;  ///< What every row's address is a multiple of, up to a line.
  bool waits_for_memory = false;  ///< The table is larger than the caches.
};

struct LookupSpec {
  ref::PoolingRules rules = {};
  /// Without a type there are no indices: each position is its own row number.
  std::optional<IndexType> index_type = {};
  std::optional<WeightFormat> weights = {};
  bool bounds_are_lengths = false;
  Lookahead lookahead = {};
  bool has_overlay = false;
  bool has_keys = false;  ///< See ref::KeyMap. The kernel calls `LookupArgs::translate` for them.
};

/// A kernel for raw ids or for keys keeps what this many of them stand for; see id_window.h.
constexpr std::size_t kIdWindowSize = 512;
/// The window has room to prefetch this far ahead.
constexpr std::size_t kMostRowsAheadOfIds = 96;

/// Asks for the addresses that the keys at some positions stand for.
struct KeyRequest {
  std::uint64_t begin;
  std::uint64_t end;
  std::int64_t* addresses;
};

/// A run of consecutive bags in one table. Positions count from the start of `indices`.
struct LookupArgs {
  ref::Table table = {};

  const void* indices = nullptr;
  const float* weights = nullptr;
  std::uint64_t weight_count = 0;
  std::uint64_t begin = 0;  ///< Where the first bag starts.
  std::uint64_t end = 0;    ///< Where the last bag ends. Nothing beyond is read.
  /// The end or length of each bag but the last. The kernel checks them. Unused without pooling.
  const void* bounds = nullptr;
  std::uint64_t bounds_bytes = 0;
  std::uint64_t bound_size = 0;  ///< 4 or 8.

  void* out = nullptr;
  std::uint64_t out_stride_bytes = 0;

  // These are for raw ids and keys only.
  std::uint64_t reciprocal = 0;  ///< Of `table.index_limit`. This and the next are as in Modulus.
  std::uint64_t correction = 0;
  std::uint64_t* id_window = nullptr;  ///< Scratch memory of kIdWindowSize elements.
  void (*translate)(const LookupArgs&, const KeyRequest&) noexcept = nullptr;
};

/// `data + elements`, computed in integers that wrap. When FBGEMM's offsets do not start at 0, the
/// pointers to element 0 lie outside their arrays, so ordinary arithmetic on them is undefined.
template <class T>
const T* moved_by(const T* data, std::uint64_t elements, std::size_t element_size) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(data) + elements * element_size;
  return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr): see above
}

/// A kernel returns the number of bad indices that it skipped, or this for a bad index or bound.
/// The caller then finds the cause, off the fast path.
constexpr std::uint64_t kLookupFailed = ~std::uint64_t{0};

template <>
inline constexpr auto kFields<Lookahead> = fields(field("rows", &Lookahead::rows),
                                                  field("attempts", &Lookahead::attempts),
                                                  field("burst", &Lookahead::burst_rows),
                                                  field("l1", &Lookahead::rows_into_l1),
                                                  field("alignment", &Lookahead::row_alignment),
                                                  field("memory", &Lookahead::waits_for_memory));

template <>
inline constexpr auto kFields<LookupSpec> = fields(
    field("", &LookupSpec::rules), field("indices", &LookupSpec::index_type),
    field("weights", &LookupSpec::weights), field("lengths", &LookupSpec::bounds_are_lengths),
    field("prefetch_", &LookupSpec::lookahead), field("overlay", &LookupSpec::has_overlay),
    field("keys", &LookupSpec::has_keys));

}  // namespace quantjit
