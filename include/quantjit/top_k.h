// Exact search for the rows of a table that have the largest inner products with some queries. See
// docs/top_k.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <quantjit/embedding_table.h>

namespace quantjit {

struct TopKOptions {
  std::optional<Isa> isa = {};
  /// A plan for a GPU copies the table there, unless it is there already or is pinned.
  Device device = {};
};

enum class MaskFormat {
  bytes,  ///< One byte for each row, as in an array of `bool`.
  bits,   ///< Eight rows in each byte, lowest bit first. Each mask starts on a new byte.
};

struct TopKRunOptions {
  /// The rows that may be found: one mask for all queries, or one for each. Empty allows all rows.
  std::span<const std::uint8_t> allow = {};
  MaskFormat allow_format = MaskFormat::bytes;
  /// Rows that may not be found: a list for each query, in any order. An entry of -1 is padding.
  /// The lists are equally long, unless there are offsets.
  IndexSpan exclude = {};
  /// Where each query's list starts. The length of `exclude` may follow.
  IndexSpan exclude_offsets = {};
  Executor* executor = nullptr;
  /// For a keyed table, in the place of `allow`: the only keys that may be found, in any order.
  /// Unknown keys are ignored, here and in `exclude`. The key -1 can be named only in a list that
  /// needs no padding: a single one here, or those with offsets in `exclude`.
  std::optional<IndexSpan> allow_keys = {};
  /// If set, `allow_keys` has a list for each query. They are equally long, and padded with -1.
  bool allows_keys_per_query = false;
  /// At least `scratch_size` bytes. If it is empty, a plan for the CPU allocates them.
  std::span<std::byte> scratch = {};
  /// A plan for a GPU queues its work on the stream, and needs a status for a bad query or list.
  CudaStream stream = nullptr;
  const DeviceStatus* status = nullptr;
};

/// A plan for searches in one table, which it reads in place. It is immutable and cheap to copy;
/// threads may share it.
class QUANTJIT_API TopK {
 public:
  static constexpr std::size_t kLargestK = std::size_t{1} << 16;

  /// The table has fewer than 2^32 rows.
  static Result<TopK> create(const EmbeddingTable& table, const TopKOptions& options = {});

  /// `queries` is [batch, dim]. Fills `scores` and `rows`, which are [batch, k], with the best row
  /// first, and the lower row number first among equal scores. If there are too few rows, the rest
  /// is row -1 with a score of minus infinity. A keyed table gives keys in the place of rows.
  /// Takes no lock, and with scratch memory allocates nothing.
  Status run(ConstFloatSpan queries, std::size_t batch, std::size_t k, std::span<float> scores,
             std::span<std::int64_t> rows, const TopKRunOptions& options = {}) const;

  /// The bytes for such a call. Of the options, only the executor and the lengths of the lists
  /// count.
  std::size_t scratch_size(std::size_t batch, std::size_t k,
                           const TopKRunOptions& options = {}) const;

  const EmbeddingTable& table() const;
  const TopKOptions& options() const;
  Isa isa() const;
  std::string_view isa_reason() const;

  // Declaring the copy operations disables moves, which would leave an empty plan behind.
  TopK(const TopK&) = default;
  TopK& operator=(const TopK&) = default;

 private:
  friend struct PlanAccess;
  struct Impl;
  explicit TopK(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace quantjit
