#include <quantjit/embedding_table.h>

#include "base/checks.h"
#include "base/pages.h"
#include "embedding/dequantize.h"
#include "embedding/live_rows.h"
#include "embedding/row_quantizer.h"
#include "embedding/table_spec.h"

namespace quantjit {

Result<EmbeddingTable> EmbeddingTable::from_packed(std::span<const std::uint8_t> packed,
                                                   const TableSpec& spec,
                                                   std::shared_ptr<const void> owner) {
  return guarded([&] {
    const ref::RowGeometry geometry = checked_geometry(spec);
    // The last row's padding need not be there.
    require_size(packed, matrix_extent(spec.rows, geometry.row_bytes, geometry.stride, "the table"),
                 "the packed table");
    TableSpec resolved = spec;
    resolved.row_stride = geometry.stride;
    return EmbeddingTable(packed.first(std::min(packed.size(), spec.rows * geometry.stride)),
                          resolved, std::move(owner));
  });
}

Result<EmbeddingTable> EmbeddingTable::quantize(ConstFloatSpan weights, const TableSpec& spec,
                                                const QuantizeOptions& options) {
  return guarded([&] {
    const RowQuantizer quantizer(weights, spec, options);
    const std::shared_ptr<std::uint8_t> memory = allocate_pages(quantizer.packed_size());
    quantizer.pack_all(memory.get());
    return unwrap(from_packed({memory.get(), quantizer.packed_size()}, spec, memory));
  });
}

Result<EmbeddingTable> EmbeddingTable::clone() const {
  return guarded([&] {
    const std::size_t size = spec_.rows * spec_.row_stride;
    const std::shared_ptr<std::uint8_t> memory = allocate_pages(size);
    const auto held = LiveRows::hold(*this);
    std::copy(packed_.begin(), packed_.end(), memory.get());
    return EmbeddingTable({memory.get(), size}, spec_, memory);
  });
}

Status EmbeddingTable::dequantize(FloatSpan out, const DequantizeOptions& options) const {
  return guarded([&] {
    // Holding a live table instead would deadlock an executor that updates it or forks.
    const EmbeddingTable fixed = is_live_ ? unwrap(clone()) : *this;
    require(!is_live_ || !ByteRange(out).overlaps(packed_), "the output overlaps the table");
    dequantize_rows(fixed.packed_, ref::geometry_of(spec_), spec_.rows, out, options);
  });
}

Result<std::size_t> EmbeddingTable::huge_page_bytes() const {
  return guarded([&] { return bytes_on_huge_pages(packed_); });
}

Result<std::size_t> EmbeddingTable::resident_bytes() const {
  return guarded([&] { return bytes_in_memory(packed_); });
}

}  // namespace quantjit
