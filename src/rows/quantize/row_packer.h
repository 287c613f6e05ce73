// The interface between the table quantizer and its back ends.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/backend.h"
#include "ref/quantize_row.h"

namespace quantjit {

/// A quantizer whose formats have been checked.
struct PackerDesc {
  ref::SourceRow source_row(const void* weights, std::size_t index) const {
    return {static_cast<const char*>(weights) + index * row.dim * size_of(source), source, row.dim};
  }

  FloatType source;
  ref::RowGeometry row;
  RangeMethod range;
};

class RowPacker {
 public:
  virtual ~RowPacker() = default;

  /// Packs the rows from `begin` up to `end` into their places. Returns the first row that the
  /// format cannot represent, or else `end`.
  virtual std::size_t pack(const void* weights, std::size_t begin, std::size_t end,
                           std::uint8_t* packed) const = 0;
  /// How many values make a task that is worth handing to another thread.
  virtual std::size_t values_per_task() const = 0;
};

std::unique_ptr<const RowPacker> make_engine(ReferenceBackend, const PackerDesc& desc);
std::unique_ptr<const RowPacker> make_engine(JitBackend backend, const PackerDesc& desc);

}  // namespace quantjit
