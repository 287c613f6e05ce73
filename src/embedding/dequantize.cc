#include "embedding/dequantize.h"

#include "base/checks.h"
#include "embedding/kernel/lookup_kernel.h"
#include "jit/isa_choice.h"
#include "rows/whole_table_pass.h"
#include "threads/parallel.h"

namespace quantjit {

// Dequantizing is a lookup of every row in order, without pooling.
void dequantize_rows(std::span<const std::uint8_t> packed, const ref::RowGeometry& geometry,
                     std::size_t rows, FloatSpan out, const DequantizeOptions& options,
                     bool has_fbgemm_bfloat16) {
  require_enum(out.type(), "the output type");
  require_size(out, checked_product(rows, geometry.dim, "the output"), "the output");
  const std::size_t row_bytes = geometry.dim * size_of(out.type());
  require_apart({out.data(), rows * row_bytes}, packed, "the table");
  const LookupSpec spec{.rules = {.row = geometry,
                                  .mode = Pooling::none,
                                  .output = {out.type()},
                                  .has_fbgemm_bfloat16 = has_fbgemm_bfloat16}};
  const LookupKernelPtr kernel =
      with_isa(options.isa, [&](Isa isa) { return engine_for(backend_of(isa), spec); });
  parallel_ranges(
      options.executor, rows, (std::size_t{1} << 20) / row_bytes,
      [&](std::size_t begin, std::size_t end) {
        kernel->run({.table = {.data = packed.data(), .rows = rows, .index_limit = rows},
                     .begin = begin,
                     .end = end,
                     .out = static_cast<char*>(out.data()) + begin * row_bytes,
                     .out_stride_bytes = row_bytes});
      });
}

Status EmbeddingTable::dequantize(FloatSpan out, const DequantizeOptions& options) const {
  return guarded([&] {
    // Holding a live table instead would deadlock an executor that updates it or forks.
    const EmbeddingTable fixed = unwrap(is_live_ ? clone() : to({}));
    require(!is_live_ || !ByteRange(out).overlaps(packed_), "the output overlaps the table");
    const WholeTablePass pass(fixed);
    dequantize_rows(fixed.packed_, ref::geometry_of(spec_), spec_.rows, out, options);
  });
}

}  // namespace quantjit
