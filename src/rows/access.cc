#include "rows/access.h"

#include "ref/floats.h"
#include "ref/row_geometry.h"
#include "rows/column_spreads.h"
#include "rows/live/live_rows.h"
#include "rows/whole_table_pass.h"

namespace quantjit {

void copy_packed_rows(const EmbeddingTable& table, std::size_t first, std::size_t end,
                      std::uint8_t* out) {
  const TableSpec& spec = table.spec();
  const std::size_t width = ref::geometry_of(spec).row_bytes;
  const auto held = LiveRows::hold(table);
  const WholeTablePass pass(table);
  for (std::size_t row = first; row < end; ++row)
    out = std::copy_n(&table.packed()[row * spec.row_stride], width, out);
}

const void* address_of(const EmbeddingTable& table) {
  return table.is_keyed() ? static_cast<const void*>(LiveRows::of(table)) : table.packed().data();
}

bool int8_swamps_a_column(ConstFloatSpan matrix, std::size_t columns) {
  if (matrix.size() == 0) return false;
  std::vector<float> row(columns);
  ColumnSpreads spreads(matrix.size() / columns, columns);
  for (std::size_t next = 0; next < matrix.size(); spreads.add(row)) {
    for (float& value : row) value = ref::load_float(matrix.data(), matrix.type(), next++);
  }
  return spreads.int8_swamps_a_column();
}

}  // namespace quantjit
