#include "embedding/bag_desc.h"

#include "base/checks.h"
#include "cuda/gpu.h"

namespace quantjit {
namespace {

void validate_bag(const EmbeddingBagOptions& options, std::size_t rows) {
  validate(options);
  require(options.mode != Pooling::none || options.weights == WeightFormat::per_lookup,
          "positional weights need bags, and the pooling mode is none");
  require_valid(options.row_map, "the row map");
  for (std::size_t i = 0; i < options.row_map.size(); ++i) {
    const std::int64_t row = options.row_map[i];
    require(row == -1 || static_cast<std::size_t>(row) < rows, "row map entry ", i, " is ", row,
            ", neither -1 nor in [0, ", rows, ")");
  }
}

ref::Table checked_rows(const EmbeddingTable& table, const EmbeddingBagOptions& options) {
  const std::size_t rows = table.spec().rows;
  const auto limit =
      static_cast<std::int64_t>(options.row_map.empty() ? rows : options.row_map.size());
  require(limit != 0 || options.ids == IdMapping::rows, "ids cannot be taken modulo 0 rows");
  const std::int64_t padding = options.padding_idx.value_or(0);
  require(!options.padding_idx || (padding >= -limit && padding < limit), "padding_idx is ",
          padding, ", outside [", -limit, ", ", limit, ")");
  return {.data = table.packed().data(),
          .rows = rows,
          .index_limit = static_cast<std::uint64_t>(limit),
          .row_map = options.row_map.empty() ? nullptr : options.row_map.data(),
          .padding_idx = padding < 0 ? padding + limit : padding};
}

/// See ref::KeyMap. The caller's padding, pruning and skipping are applied to the keys before.
void pool_by_address(BagDesc& desc) {
  require(desc.options.ids == IdMapping::rows && desc.options.row_map.empty(),
          "a keyed table takes its keys as they are, with no modulo and no row map");
  desc.rules.row.stride = 1;
  desc.rules.prunes_minus_one = true;
  desc.rules.skips_bad_indices = false;
  desc.rows = {.index_limit = std::uint64_t{1} << 62, .padding_idx = ref::KeyMap::kPadding};
}

}  // namespace

BagDesc::BagDesc(const EmbeddingTable& bag_table, const EmbeddingBagOptions& bag_options)
    : table(bag_table), options(bag_options) {
  validate_bag(options, table.spec().rows);
  require(!options.device.is_cpu() || table.device().is_cpu(), "the table is on ",
          cuda::device_name(table.device()), ", but the plan is for the CPU");
  if (!table.is_pinned()) table = unwrap(table.to(options.device));
  rules = {.row = ref::geometry_of(table.spec()),
           .mode = options.mode,
           .output = options.output,
           .has_padding = options.padding_idx.has_value(),
           .prunes_minus_one = options.pruning == Pruning::minus_one,
           .has_row_map = !options.row_map.empty(),
           .skips_bad_indices = options.on_bad_index == OnBadIndex::skip,
           .ids = options.ids};
  if (table.is_keyed()) {
    pool_by_address(*this);
  } else {
    rows = checked_rows(table, options);
  }
}

}  // namespace quantjit
