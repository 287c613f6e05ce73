// Embedding tables: their formats, quantizers and memory. See docs/embedding.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <quantjit/device.h>
#include <quantjit/executor.h>
#include <quantjit/export.h>
#include <quantjit/isa.h>
#include <quantjit/status.h>
#include <quantjit/types.h>

namespace quantjit {

/// An integer row holds codes, a scale and a bias; each value is `scale * code + bias`.
enum class RowFormat {
  int8,
  int4,
  int2,
  float16,
  bfloat16,
  float32,
  /// 8-bit codes that carry the scale and bias in their own lowest bits, so that a row of `dim`
  /// values takes `dim` bytes. It is faster than `int8` in large tables, most of all if they start
  /// on a 64-byte boundary and `dim` is 32, 64 or 128. It needs 32 values or more.
  int8_inline,
  /// One byte a value and no scale, as in PyTorch's `float8_e4m3fn`. It reaches from 2^-9 to 448.
  float8_e4m3,
  /// The same, as in PyTorch's `float8_e5m2`. It is coarser, and reaches from 2^-16 to 57344.
  float8_e5m2,
};

/// Where an integer row keeps its scale and bias. Float rows and `int8_inline` rows are the
/// same in both layouts.
enum class RowLayout {
  pytorch,  ///< After the codes: in fp32 at 8 bits, in fp16 at 4 and 2.
  tbe,      ///< Before the codes, in fp16, as in FBGEMM's table-batched operator.
};

struct TableSpec {
  std::size_t rows = 0;
  std::size_t dim = 0;  ///< 1 to 2^20.
  RowFormat format = RowFormat::int8;
  RowLayout layout = RowLayout::pytorch;
  std::size_t row_stride = 0;  ///< In bytes; 0 puts the rows back to back.
};

/// How a quantizer picks each row's scale and bias.
enum class RangeMethod {
  min_max,    ///< As PyTorch does, byte for byte.
  min_error,  ///< Searches for a smaller squared error. For `int4` and `int2`; far slower.
};

struct QuantizeOptions {
  RangeMethod range = RangeMethod::min_max;
  Executor* executor = nullptr;
  std::optional<Isa> isa = {};
};

struct DequantizeOptions {
  Executor* executor = nullptr;
  std::optional<Isa> isa = {};
};

/// The bytes that a quantizer writes for `spec`: its rows times its row stride.
QUANTJIT_API Result<std::size_t> packed_size(const TableSpec& spec);

/// Packs `spec.rows` x `spec.dim` weights into the caller's memory, zeroing any padding. If the
/// format cannot represent a row, the error gives that row's number. Integer formats refuse NaN
/// and infinity. Float formats keep those, but refuse a finite value that is too large for them,
/// and `float8_e4m3` also refuses infinity.
QUANTJIT_API Status quantize_rows(ConstFloatSpan weights, const TableSpec& spec,
                                  std::span<std::uint8_t> packed,
                                  const QuantizeOptions& options = {});

/// How an index or an id picks a row.
enum class IdMapping {
  rows,    ///< It is the row's number.
  modulo,  ///< It is widened to 64 bits, read as unsigned, and taken modulo the number of rows.
  signed_modulo,  ///< As `id % rows` in Python and PyTorch, so that -1 picks the last row.
};

/// A handle to packed rows. Copies are cheap and share the rows, which only a LiveTable changes.
class QUANTJIT_API EmbeddingTable {
 public:
  /// Uses `packed` in place. It must outlive the table and the plans made from it; `owner`, if
  /// given, is held for that long.
  static Result<EmbeddingTable> from_packed(std::span<const std::uint8_t> packed,
                                            const TableSpec& spec,
                                            std::shared_ptr<const void> owner = nullptr);

  /// The same for rows that lie on `device`.
  static Result<EmbeddingTable> from_packed(Device device, std::span<const std::uint8_t> packed,
                                            const TableSpec& spec,
                                            std::shared_ptr<const void> owner = nullptr);

  /// Like `quantize_rows`, into memory of the library's own that asks for huge pages.
  static Result<EmbeddingTable> quantize(ConstFloatSpan weights, const TableSpec& spec,
                                         const QuantizeOptions& options = {});

  /// Copies the rows into memory of the library's own that asks for huge pages. The copy of a live
  /// table is a fixed one, taken between two updates.
  Result<EmbeddingTable> clone() const;

  /// A copy on `device`, or this table if it is there already. A live table stays on the CPU.
  Result<EmbeddingTable> to(Device device) const;
  /// A copy in pinned host memory, which plans for the CPU and for any GPU read in place.
  Result<EmbeddingTable> pin() const;

  /// Writes all rows x dim values, to the host's memory.
  Status dequantize(FloatSpan out, const DequantizeOptions& options = {}) const;

  /// The shape and format, with `row_stride` filled in.
  const TableSpec& spec() const { return spec_; }
  /// The packed rows, on `device()`. The rows of a live table may change while you read them, so
  /// `clone` it first.
  std::span<const std::uint8_t> packed() const { return packed_; }
  bool is_live() const { return is_live_; }
  /// A keyed table cannot be cloned, dequantized or moved; use `KeyedTable::contents` instead.
  bool is_keyed() const { return is_keyed_; }
  bool is_pinned() const { return is_pinned_; }
  Device device() const { return device_; }

  /// How many of the table's bytes lie on huge pages now. It reads /proc, so call it rarely.
  Result<std::size_t> huge_page_bytes() const;
  /// How many of them are in memory now, and so need no read from a disk. For a mapped file, the
  /// system may tell that only to a user who owns the file or may write it.
  Result<std::size_t> resident_bytes() const;

 private:
  friend class LiveRows;
  friend class WholeTablePass;
  EmbeddingTable(std::span<const std::uint8_t> packed, const TableSpec& spec,
                 std::shared_ptr<const void> owner)
      : packed_(packed), spec_(spec), owner_(std::move(owner)) {}

  std::span<const std::uint8_t> packed_;
  TableSpec spec_;
  std::shared_ptr<const void> owner_;
  bool is_live_ = false;
  bool is_keyed_ = false;
  bool is_pinned_ = false;
  bool is_on_demand_ = false;
  Device device_;
};

}  // namespace quantjit
