#include "embedding/table_spec.h"

#include "checks.h"

namespace quantjit {

ref::RowGeometry checked_geometry(const TableSpec& spec) {
  require_enum(spec.format, RowFormat::float32, "the row format");
  require_enum(spec.layout, RowLayout::tbe, "the row layout");
  require_in_range(spec.dim, 1, kMaxEmbeddingDim, "the dimension");
  const ref::RowGeometry geometry(spec);
  require(geometry.stride >= geometry.row_bytes, "the row stride is ", geometry.stride,
          " bytes, less than a row's ", geometry.row_bytes);
  checked_product(std::max<std::size_t>(spec.rows, 1), geometry.stride, "the table");
  return geometry;
}

Result<std::size_t> packed_size(const TableSpec& spec) {
  return guarded([&] { return checked_geometry(spec).stride * spec.rows; });
}

}  // namespace quantjit
