#include "rows/table_spec.h"

#include "base/checks.h"
#include "ref/inline_rows.h"

namespace quantjit {

ref::RowGeometry checked_geometry(const TableSpec& spec) {
  validate(spec);
  require(spec.format != RowFormat::int8_inline || spec.dim >= ref::kInlineTermBits, "dim is ",
          spec.dim, ", but int8_inline needs at least ", ref::kInlineTermBits,
          " values in a row to carry its scale and bias; use int8");
  const ref::RowGeometry geometry = ref::geometry_of(spec);
  require(geometry.stride >= geometry.row_bytes, "the row stride is ", geometry.stride,
          " bytes, less than a row's ", geometry.row_bytes);
  checked_product(std::max<std::size_t>(spec.rows, 1), geometry.stride, "the table");
  return geometry;
}

Result<std::size_t> packed_size(const TableSpec& spec) {
  return guarded([&] { return checked_geometry(spec).stride * spec.rows; });
}

}  // namespace quantjit
