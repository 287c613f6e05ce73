// Pooled lookups in one table or in many (EmbeddingSpMDM). See docs/embedding.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <quantjit/embedding_table.h>
#include <quantjit/executor.h>
#include <quantjit/export.h>
#include <quantjit/isa.h>
#include <quantjit/status.h>
#include <quantjit/types.h>

namespace quantjit {

/// How a bag's rows become one. A bag without rows gives zeros.
enum class Pooling {
  sum,
  mean,
  max,   ///< Takes no weights.
  none,  ///< One output row per index; takes no offsets.
};

/// What `Lookups::offsets` holds. In every form the bags cover all the indices.
enum class OffsetFormat {
  starts,          ///< Where each bag starts.
  starts_and_end,  ///< The same, then the number of indices (`include_last_offset` in PyTorch).
  lengths,         ///< How many indices each bag has.
};

enum class WeightFormat {
  per_lookup,  ///< One weight per index.
  positional,  ///< Weight i applies to the i-th lookup of every bag.
};

/// A pruned row adds nothing to its bag, but counts in a mean's divisor.
enum class Pruning {
  none,
  minus_one,  ///< Index -1 stands for a pruned row.
};

enum class OnBadIndex {
  fail,
  skip,  ///< Treat it as a pruned row, and count it in `LookupRunOptions::skipped`.
};

struct EmbeddingBagOptions {
  Pooling mode = Pooling::sum;
  OffsetFormat offsets = OffsetFormat::starts;
  WeightFormat weights = WeightFormat::per_lookup;
  OutputFormat output = {};
  /// Lookups of this index add nothing, and do not count in a mean's divisor. A negative index
  /// counts from the end. With a row map it is an index and not a row, and in a keyed table a key.
  std::optional<std::int64_t> padding_idx = {};
  Pruning pruning = Pruning::none;
  /// If not empty, index i reads row `row_map[i]`, and an entry of -1 marks a pruned row. It is
  /// used in place, and must outlive the plan unless `row_map_owner` keeps it alive.
  std::span<const std::int32_t> row_map = {};
  OnBadIndex on_bad_index = OnBadIndex::fail;
  std::optional<Isa> isa = {};
  /// Keeps `row_map` alive as long as the plan. A loaded plan's options have it set, so you can
  /// reuse them for another plan.
  std::shared_ptr<const void> row_map_owner = {};
  /// With a modulo no index is bad. `padding_idx` and the row map apply to the remainder, and the
  /// divisor is the row map's size if there is one. With `Pruning::minus_one`, -1 is still pruned.
  /// Pass unsigned ids as `IndexSpan(ids.data(), ids.size(), IndexType::int64)`.
  IdMapping ids = IdMapping::rows;
  /// A plan for a GPU copies the table there, unless it is there already or is pinned.
  Device device = {};
};

/// One batch. Indices and offsets may each be int32 or int64.
struct Lookups {
  IndexSpan indices = {};
  IndexSpan offsets = {};
  std::span<const float> weights = {};  ///< Empty for none.
};

struct LookupRunOptions {
  std::size_t out_stride = 0;  ///< In elements; 0 puts the output rows back to back.
  Executor* executor = nullptr;
  /// On success, receives the number of bad indices skipped, and of keys that read a default row.
  std::size_t* skipped = nullptr;
  /// Empty, or one element for each table, which receives that table's part of the count.
  std::span<std::size_t> skipped_per_table = {};
  /// A plan for a GPU queues its work on the stream, and needs a status for a bad index or offset.
  /// The two counts above must then lie in GPU or pinned memory, and the call adds to them.
  CudaStream stream = nullptr;
  const DeviceStatus* status = nullptr;
};

/// A plan for lookups in one table. It is immutable and cheap to copy; threads may share it.
class QUANTJIT_API EmbeddingBag {
 public:
  static Result<EmbeddingBag> create(const EmbeddingTable& table,
                                     const EmbeddingBagOptions& options = {});

  /// Writes one row of `table().spec().dim` values per bag. Takes no lock and allocates nothing.
  Status run(const Lookups& lookups, FloatSpan out, const LookupRunOptions& options = {}) const;

  const EmbeddingTable& table() const;
  const EmbeddingBagOptions& options() const;
  Isa isa() const;
  std::string_view isa_reason() const;

  // Declaring the copy operations disables moves, which would leave an empty plan behind.
  EmbeddingBag(const EmbeddingBag&) = default;
  EmbeddingBag& operator=(const EmbeddingBag&) = default;

 private:
  friend class EmbeddingBagCollection;
  struct Impl;
  explicit EmbeddingBag(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// A plan for lookups in many tables at once.
class QUANTJIT_API EmbeddingBagCollection {
 public:
  /// No plan may use `Pooling::none`. All must agree in offset format, weight format, output
  /// type and device. A call's weights apply to all tables, so none of them may then take maxima.
  static Result<EmbeddingBagCollection> create(std::span<const EmbeddingBag> bags);

  /// The lookups are table-major, as in TorchRec: the first table's bags for the whole batch, then
  /// the second's. `out` is a [batch, dim()] matrix with the tables side by side.
  Status run(const Lookups& lookups, FloatSpan out, const LookupRunOptions& options = {}) const;

  std::span<const EmbeddingBag> bags() const;
  /// The sum of the tables' dimensions.
  std::size_t dim() const;

  EmbeddingBagCollection(const EmbeddingBagCollection&) = default;
  EmbeddingBagCollection& operator=(const EmbeddingBagCollection&) = default;

 private:
  struct Impl;
  explicit EmbeddingBagCollection(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace quantjit
