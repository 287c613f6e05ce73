#include "embedding/cpu_table.h"

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "embedding/lookahead.h"
#include "ref/floats.h"

namespace quantjit {

CpuTable::CpuTable(Backend backend, const BagDesc& desc)
    : row_(desc.rules.row),
      rows_(desc.rows),
      gains_from_early_prefetch_(desc.table.packed().size() > cpu_facts().l2_bytes &&
                                 rows_.row_map == nullptr) {
  const Residence residence =
      residence_of(desc.table.packed().size() + desc.options.row_map.size_bytes());
  LookupSpec spec{.rules = desc.rules,
                  .bounds_are_lengths = desc.options.offsets == OffsetFormat::lengths};
  spec.lookahead = choose_lookahead(row_, residence, ByteRange(desc.table.packed()).begin);
  const auto make_kernels = [&](auto& kernels) {
    for (const IndexType type : enumerators<IndexType>()) {
      spec.index_type = type;
      kernels[static_cast<std::size_t>(type)] = engine_for(backend, spec);
    }
  };
  make_kernels(kernels_[0]);
  spec.weights = desc.options.weights;
  if (desc.options.mode != Pooling::max) make_kernels(kernels_[1]);
}

void CpuTable::prefetch_rows(IndexSpan indices, std::size_t begin, std::size_t end) const {
  if (!gains_from_early_prefetch_) return;
  const std::size_t bytes = std::min(row_.row_bytes, 8 * kCacheLine);
  for (std::size_t i = begin; i < end; ++i) {
    const auto index = static_cast<std::size_t>(ref::load_index(indices.data(), indices.type(), i));
    if (index >= rows_.rows) continue;
    const std::uint8_t* row = rows_.data + index * row_.stride;
    for (std::size_t offset = 0; offset < bytes; offset += kCacheLine)
      __builtin_prefetch(row + offset);
    __builtin_prefetch(row + bytes - 1);
  }
}

}  // namespace quantjit
