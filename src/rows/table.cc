#include <quantjit/embedding_table.h>

#include "base/checks.h"
#include "base/pages.h"
#include "cuda/memory.h"
#include "rows/keyed/keyed_rows.h"
#include "rows/quantize/row_quantizer.h"
#include "rows/table_spec.h"
#include "rows/whole_table_pass.h"

namespace quantjit {
namespace {

EmbeddingTable copy_for_gpu(const EmbeddingTable& table, int index,
                            cuda::Memory (*allocate)(const cuda::Gpu&, std::size_t)) {
  if (table.is_keyed()) fail(StatusCode::unsupported, "a keyed table stays on the CPU");
  if (table.is_live()) {
    fail(StatusCode::unsupported,
         "a live table stays on the CPU; give a GPU its clone, which has the rows of the moment");
  }
  const cuda::Gpu& gpu = cuda::Gpu::at(index);
  const std::size_t size = table.packed().size();
  const cuda::Memory memory = allocate(gpu, size);
  const WholeTablePass pass(table);
  cuda::copy_bytes(gpu, memory.get(), table.packed().data(), size);
  return unwrap(EmbeddingTable::from_packed({memory.get(), size}, table.spec(), memory));
}

std::size_t measure(const EmbeddingTable& table,
                    std::size_t (*bytes_of)(std::span<const std::uint8_t>)) {
  if (!table.is_keyed()) return bytes_of(table.packed());
  const auto held = LiveRows::hold(table);
  std::size_t sum = 0;
  for (const auto& part : KeyedRows::of(table)->memory()) sum += bytes_of(part);
  return sum;
}

}  // namespace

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

Result<EmbeddingTable> EmbeddingTable::from_packed(Device device,
                                                   std::span<const std::uint8_t> packed,
                                                   const TableSpec& spec,
                                                   std::shared_ptr<const void> owner) {
  return guarded([&] {
    validate(device);
    EmbeddingTable table = unwrap(from_packed(packed, spec, std::move(owner)));
    if (device.is_cpu()) return table;
    const cuda::Gpu& gpu = cuda::Gpu::at(device.index);
    const cuda::ContextScope scope(gpu);
    cuda::require_on_gpu(gpu, table.packed_, "the packed table");
    table.device_ = device;
    return table;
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
    require(!is_keyed_, "a keyed table has no numbered rows; take its contents instead");
    const std::size_t size = spec_.rows * spec_.row_stride;
    const std::shared_ptr<std::uint8_t> memory = allocate_pages(size);
    const auto held = LiveRows::hold(*this);
    const WholeTablePass pass(*this);
    if (device_.is_cpu()) {
      std::copy(packed_.begin(), packed_.end(), memory.get());
    } else {
      cuda::copy_bytes(cuda::Gpu::at(device_.index), memory.get(), packed_.data(), packed_.size());
    }
    return EmbeddingTable({memory.get(), size}, spec_, memory);
  });
}

Result<EmbeddingTable> EmbeddingTable::to(Device device) const {
  return guarded([&] {
    validate(device);
    if (device == device_) return *this;
    if (device.is_cpu()) return unwrap(clone());
    EmbeddingTable copy = copy_for_gpu(*this, device.index, cuda::allocate);
    copy.device_ = device;
    return copy;
  });
}

Result<EmbeddingTable> EmbeddingTable::pin() const {
  return guarded([&] {
    if (is_pinned_) return *this;
    EmbeddingTable copy = copy_for_gpu(*this, device_.index, cuda::allocate_pinned);
    copy.is_pinned_ = true;
    return copy;
  });
}

Result<std::size_t> EmbeddingTable::huge_page_bytes() const {
  return guarded([&] { return device_.is_cpu() ? measure(*this, bytes_on_huge_pages) : 0; });
}

Result<std::size_t> EmbeddingTable::resident_bytes() const {
  return guarded(
      [&] { return device_.is_cpu() ? measure(*this, bytes_in_memory) : packed_.size(); });
}

}  // namespace quantjit
