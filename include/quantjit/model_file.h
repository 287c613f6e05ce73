// Model files: safetensors, with quantjit's layout in the metadata. See docs/model_files.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <quantjit/batch_norm.h>
#include <quantjit/conv2d.h>
#include <quantjit/delta.h>
#include <quantjit/embedding.h>
#include <quantjit/export.h>
#include <quantjit/keyed_table.h>
#include <quantjit/linear.h>

namespace quantjit {

enum class EntryKind { tensor, table, linear, conv2d, local_conv2d, batch_norm, keyed_table };

/// One named thing in a file. A layer's own tensors are not entries.
struct ModelEntry {
  std::string name;
  EntryKind kind = EntryKind::tensor;
  /// A plain tensor's safetensors type, such as "F32", or a table's or layer's, such as "int4".
  std::string format;
  std::vector<std::size_t> shape;
  std::size_t bytes = 0;
};

/// The bytes of a plain tensor, of any type. They may be unaligned.
struct TensorBytes {
  std::span<const std::uint8_t> bytes;
  std::shared_ptr<const void> owner = {};  ///< If set, the bytes live as long as a copy of it.
};

/// Where a loaded table's rows lie. `resident` and `mapped` map the file. A process dies if a file
/// that it has mapped is overwritten, so replace such a file only by renaming another over it.
enum class TableMemory {
  huge_pages,  ///< In this process's own memory, which asks for huge pages.
  /// Mapped, read in at once, and on huge pages that processes share if the system grants them.
  /// A file that is already cached on small pages needs Linux 6.1 for that. The pages are not
  /// locked. The table's `resident_bytes` and `huge_page_bytes` tell what it got.
  resident,
  pinned,  ///< Copied, as by `EmbeddingTable::pin`. It stays there if the device is a GPU.
  mapped,  ///< Read on demand, and shared with other processes that map the file.
  live,    ///< As `huge_pages`, in a live table. `LiveTable::of` gives the handle for updates.
};

struct LoadOptions {
  TableMemory memory = TableMemory::huge_pages;
  std::optional<Isa> isa = {};
  // If set, these replace the options that a plan for lookups was saved with.
  std::optional<OnBadIndex> on_bad_index = {};
  std::optional<IdMapping> ids = {};
  Device device = {};
};

/// An open file. Copies share it, and so may threads. What is loaded from it may outlive it. Once
/// the file has been overwritten, loading from it is an error.
class QUANTJIT_API ModelFile {
 public:
  /// Takes any safetensors file, the index of a sharded checkpoint, or a folder with either under
  /// its usual name. Shards must lie in the index's folder or below. Reads the headers only.
  static Result<ModelFile> open(const std::string& path);
  /// The same for the contents of one file, which must outlive the result unless they have an
  /// owner. Its tables are never mapped.
  static Result<ModelFile> from_bytes(const TensorBytes& contents);

  /// Sorted by name.
  std::span<const ModelEntry> entries() const;
  /// The value of a key in the safetensors metadata, if there is one. It lives as long as the file.
  std::optional<std::string_view> metadata(std::string_view key) const;

  /// A plain tensor of fp64, fp32, fp16 or bf16, as fp32.
  Result<std::vector<float>> floats(std::string_view name) const;
  /// A plain tensor of any integers or of booleans, as int64.
  Result<std::vector<std::int64_t>> integers(std::string_view name) const;
  /// Any plain tensor: a copy, or else mapped or resident. The bytes live as long as the file or
  /// their owner. Pass both parts to `EmbeddingTable::from_packed` to use rows that another program
  /// has packed.
  Result<TensorBytes> bytes(std::string_view name,
                            TableMemory memory = TableMemory::huge_pages) const;
  /// A table, or a plain two-dimensional float tensor as one. fp64 is rounded to fp32.
  Result<EmbeddingTable> table(std::string_view name, const LoadOptions& options = {}) const;
  /// A new keyed table with the saved keys and rows. `table` gives one too, whatever its `memory`.
  Result<KeyedTable> keyed_table(std::string_view name) const;
  /// A plan for lookups in such a table, with the options that were saved or else the defaults.
  Result<EmbeddingBag> embedding_bag(std::string_view name, const LoadOptions& options = {}) const;
  Result<Linear> linear(std::string_view name, const LoadOptions& options = {}) const;
  Result<Conv2d> conv2d(std::string_view name, const LoadOptions& options = {}) const;
  Result<LocalConv2d> local_conv2d(std::string_view name, const LoadOptions& options = {}) const;
  Result<BatchNorm> batch_norm(std::string_view name, const LoadOptions& options = {}) const;

  /// Gives live tables exactly this file's rows, while they serve, so that the deltas which follow
  /// the file apply to them. It takes memory for the rows that differ. After an error nothing has
  /// changed.
  Status restore(const NamedTables& tables) const;
  /// `quantjit::rows_version` of the file's tables, without its plain tensors. It reads them all.
  Result<std::string> rows_version() const;

  // Declaring the copy operations disables moves, which would leave an empty handle behind.
  ModelFile(const ModelFile&) = default;
  ModelFile& operator=(const ModelFile&) = default;

 private:
  friend struct PlanAccess;
  struct Impl;
  explicit ModelFile(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// Collects entries and writes them. It refers to a table's rows if those are on the CPU, and
/// copies everything else. Of a table that is a slice of a larger matrix, only its own bytes are
/// written. A row stride is kept only if the padding is zeros, and at most 128 bytes or a row long.
class QUANTJIT_API ModelWriter {
 public:
  ModelWriter();
  ~ModelWriter();
  ModelWriter(ModelWriter&& other) noexcept;
  ModelWriter& operator=(ModelWriter&& other) noexcept;

  /// A name is UTF-8, and may be used once.
  Status add(std::string_view name, const EmbeddingTable& table);
  Status add(std::string_view name, const EmbeddingBag& bag);
  Status add(std::string_view name, const Linear& layer);
  Status add(std::string_view name, const Conv2d& layer);
  Status add(std::string_view name, const LocalConv2d& layer);
  Status add(std::string_view name, const BatchNorm& layer);
  Status add(std::string_view name, ConstFloatSpan values, std::span<const std::size_t> shape);
  Status add(std::string_view name, IndexSpan values, std::span<const std::size_t> shape);
  /// `dtype` is as safetensors spells it, such as "F64" or "BOOL". Bytes with an owner are referred
  /// to, and others are copied.
  Status add(std::string_view name, std::string_view dtype, const TensorBytes& tensor,
             std::span<const std::size_t> shape);

  /// Writes a temporary file and renames it, so `path` is never left partly written.
  Status save(const std::string& path) const;

 private:
  friend struct PlanAccess;
  struct Impl;
  Impl& contents();

  std::unique_ptr<Impl> impl_;
};

}  // namespace quantjit
