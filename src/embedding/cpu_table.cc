#include "embedding/cpu_table.h"

#include "base/checks.h"
#include "base/prefetch.h"
#include "embedding/kernel/lookahead.h"
#include "ref/floats.h"

namespace quantjit {

CpuTable::CpuTable(Backend backend, const BagDesc& desc)
    : row_(desc.rules.row),
      rows_(desc.rows),
      live_(LiveRows::of(desc.table)),
      key_rules_(desc.table.is_keyed() ? std::optional(KeyRules(desc)) : std::nullopt),
      takes_modulo_(desc.rules.ids != IdMapping::rows),
      gains_from_early_prefetch_(desc.table.packed().size() > cpu_facts().l2_bytes &&
                                 rows_.row_map == nullptr),
      modulus_(Modulus::of(rows_.index_limit, desc.rules.ids)),
      kernels_(make_kernels(backend, desc, false)),
      overlay_kernels_(is_live() && !key_rules_ ? make_kernels(backend, desc, true) : Kernels()) {}

CpuTable::Kernels CpuTable::make_kernels(Backend backend, const BagDesc& desc, bool has_overlay) {
  const Residence residence =
      residence_of(desc.table.packed().size() + desc.options.row_map.size_bytes());
  LookupSpec spec{.rules = desc.rules,
                  .bounds_are_lengths = desc.options.offsets == OffsetFormat::lengths,
                  .lookahead = choose_lookahead(desc.rules.row, residence,
                                                ByteRange(desc.table.packed()).begin),
                  .has_overlay = has_overlay,
                  .has_keys = desc.table.is_keyed()};
  if (desc.rules.ids != IdMapping::rows)
    spec.lookahead.rows = std::min(spec.lookahead.rows, kMostRowsAheadOfIds);
  const auto for_each_index_type = [&](auto& kernels) {
    for (const IndexType type : enumerators<IndexType>()) {
      spec.index_type = type;
      kernels[static_cast<std::size_t>(type)] = engine_for(backend, spec);
    }
  };
  Kernels kernels;
  for_each_index_type(kernels[0]);
  spec.weights = desc.options.weights;
  if (desc.options.mode != Pooling::max) for_each_index_type(kernels[1]);
  return kernels;
}

[[gnu::noinline]] std::uint64_t CpuTable::run_with_extras(const Lookups& lookups,
                                                          LookupArgs& args) const {
  std::array<std::uint64_t, kIdWindowSize> window;  // NOLINT(*-member-init): the kernel fills it
  args.id_window = window.data();
  args.reciprocal = modulus_.reciprocal;
  args.correction = modulus_.correction;
  if (!is_live()) return kernel(kernels_, lookups).run(args);
  if (key_rules_) return run_with_keys(lookups, args);
  const LiveRows::Reader reader(*live_);
  args.table.overlay = reader.overlay();
  return kernel(reader.overlay() == nullptr ? kernels_ : overlay_kernels_, lookups).run(args);
}

[[gnu::noinline]] std::uint64_t CpuTable::run_with_keys(const Lookups& lookups,
                                                        LookupArgs& args) const {
  KeyTranslator keys(static_cast<KeyedRows&>(*live_), *key_rules_, lookups.indices, args.begin,
                     args.end);
  args.table.keys = &keys;
  args.translate = KeyTranslator::translate;
  const bool has_failed = kernel(kernels_, lookups).run(args) == kLookupFailed;
  args.table.keys = nullptr;
  return has_failed ? kLookupFailed : keys.count_unknown();
}

void CpuTable::prefetch_rows(IndexSpan indices, std::size_t begin, std::size_t end) const {
  if (!gains_from_early_prefetch_) return;
  for (std::size_t i = begin; i < end; ++i) {
    auto index = static_cast<std::size_t>(ref::load_index(indices.data(), indices.type(), i));
    if (takes_modulo_) index = modulus_.reduce(index);
    if (index < rows_.rows) prefetch_bytes(rows_.data + index * row_.stride, row_.row_bytes);
  }
}

}  // namespace quantjit
