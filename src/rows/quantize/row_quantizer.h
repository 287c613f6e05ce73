#pragma once

#include <cstddef>
#include <cstdint>

#include "rows/quantize/row_packer.h"

namespace quantjit {

/// Quantizes the rows of one matrix. The constructor checks everything but the destination.
class RowQuantizer {
 public:
  /// Where the matrix is part of a larger one, messages number its rows from `first_row`.
  RowQuantizer(ConstFloatSpan weights, const TableSpec& spec, const QuantizeOptions& options,
               std::size_t first_row = 0);

  std::size_t packed_size() const { return rows_ * desc_.row.stride; }
  const ref::RowGeometry& geometry() const { return desc_.row; }

  /// Packs all rows, on the options' executor, or fails for the first that must be refused.
  void pack_all(std::uint8_t* packed) const;
  /// Packs rows up to `end` into their places, and returns the first refused, or else `end`.
  std::size_t pack(std::size_t begin, std::size_t end, std::uint8_t* packed) const;
  /// Why a row was refused.
  Status refusal(std::size_t row) const;
  ref::SourceRow source(std::size_t row) const { return desc_.source_row(weights_.data(), row); }

 private:
  ConstFloatSpan weights_;
  std::size_t rows_;
  std::size_t first_row_;
  PackerDesc desc_;
  Executor* executor_;
  std::unique_ptr<const RowPacker> packer_;
};

}  // namespace quantjit
