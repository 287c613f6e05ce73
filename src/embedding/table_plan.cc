#include "embedding/table_plan.h"

#include "checks.h"
#include "cpu_facts.h"
#include "isa_choice.h"
#include "ref/floats.h"

namespace quantjit {
namespace {

void validate(const EmbeddingBagOptions& options, std::size_t rows) {
  require_enum(options.mode, Pooling::none, "the pooling mode");
  require_enum(options.offsets, OffsetFormat::lengths, "the offset format");
  require_enum(options.weights, WeightFormat::positional, "the weight format");
  require_enum(options.pruning, Pruning::minus_one, "pruning");
  require_enum(options.on_bad_index, OnBadIndex::skip, "on_bad_index");
  require(options.mode != Pooling::none || options.weights == WeightFormat::per_lookup,
          "positional weights need bags, and the pooling mode is none");
  quantjit::validate(options.output);
  require_valid(options.row_map, "the row map");
  for (std::size_t i = 0; i < options.row_map.size(); ++i) {
    const std::int64_t row = options.row_map[i];
    require(row == -1 || static_cast<std::size_t>(row) < rows, "row map entry ", i, " is ", row,
            ", neither -1 nor in [0, ", rows, ")");
  }
}

ref::EmbeddingArgs make_table_args(const EmbeddingTable& table,
                                   const EmbeddingBagOptions& options) {
  const std::size_t rows = table.spec().rows;
  const auto limit =
      static_cast<std::int64_t>(options.row_map.empty() ? rows : options.row_map.size());
  const std::int64_t padding = options.padding_idx.value_or(0);
  require(!options.padding_idx || (padding >= -limit && padding < limit), "padding_idx is ",
          padding, ", outside [", -limit, ", ", limit, ")");
  return {.table = table.packed().data(),
          .rows = rows,
          .index_limit = static_cast<std::uint64_t>(limit),
          .row_map = options.row_map.data(),
          .padding_idx = padding < 0 ? padding + limit : padding};
}

}  // namespace

TablePlan::TablePlan(const EmbeddingTable& table, const EmbeddingBagOptions& options)
    : table_(table),
      options_(options),
      isa_(choose_isa(options.isa)),
      is_resident_(is_cache_resident(table.packed().size() + options.row_map.size_bytes())) {
  validate(options, table.spec().rows);
  table_args_ = make_table_args(table, options);
  ref::EmbeddingShape shape{.row = ref::RowGeometry(table.spec()),
                            .mode = options.mode,
                            .output = options.output,
                            .bounds_are_lengths = options.offsets == OffsetFormat::lengths,
                            .has_padding = options.padding_idx.has_value(),
                            .prunes_minus_one = options.pruning == Pruning::minus_one,
                            .has_row_map = !options.row_map.empty(),
                            .skips_bad_indices = options.on_bad_index == OnBadIndex::skip};
  const jit::Lookahead lookahead =
      is_resident_ ? jit::Lookahead{}
                   : choose_lookahead(shape.row, ByteRange(table.packed()).begin);
  const auto add_kernels = [&] {
    for (const IndexType type : {IndexType::int32, IndexType::int64}) {
      shape.index_type = type;
      kernels_.emplace_back(isa_.isa, shape, lookahead);
    }
  };
  add_kernels();
  shape.weights = options.weights;
  if (options.mode != Pooling::max) add_kernels();
}

void TablePlan::prefetch_rows(IndexSpan indices, std::size_t begin, std::size_t end) const {
  if (is_resident_ || !options_.row_map.empty()) return;
  const ref::RowGeometry& geometry = kernels_[0].shape().row;
  const std::size_t bytes = std::min(geometry.row_bytes, 8 * kCacheLine);
  for (std::size_t i = begin; i < end; ++i) {
    const auto index = static_cast<std::size_t>(ref::load_index(indices.data(), indices.type(), i));
    if (index >= table_args_.rows) continue;
    const std::uint8_t* row = table_args_.table + index * geometry.stride;
    for (std::size_t offset = 0; offset < bytes; offset += kCacheLine)
      __builtin_prefetch(row + offset);
    __builtin_prefetch(row + bytes - 1);
  }
}

}  // namespace quantjit
