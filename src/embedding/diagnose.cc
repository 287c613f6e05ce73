#include "embedding/diagnose.h"

#include "base/error.h"
#include "embedding/kernel/lookup_spec.h"

namespace quantjit {
namespace {

using gpu::RequestFault;

RequestFault bounds_fault(const Bags& bags, Boundary from, Boundary to) {
  if (bags.are_lengths()) {
    return {RequestFault::length, bags.offset(from.bag), 0, bags.index_count() - from.position,
            from.bag};
  }
  return {RequestFault::end_offset, static_cast<gpu::I64>(to.position),
          static_cast<gpu::I64>(from.position), bags.index_count(), from.bag};
}

std::int64_t index_at(const IndexSpan& indices, std::uint64_t position) {
  return ref::load_index(moved_by(indices.data(), position, size_of(indices.type())),
                         indices.type(), 0);
}

}  // namespace

Boundary diagnose_table(const ref::PoolingRules& rules, const ref::Table& table,
                        std::optional<WeightFormat> weights, const Lookups& lookups,
                        const Bags& bags, Boundary from, const gpu::RequestShape& request) {
  for (const std::size_t end = from.bag + request.batch; from.bag < end;) {
    const Boundary to = bags.advance(from, from.bag + 1);
    if (!bags.are_in_order(from, to)) report_fault(bounds_fault(bags, from, to), request);
    const std::uint64_t length = to.position - from.position;
    if (weights == WeightFormat::positional && length > lookups.weights.size()) {
      report_fault({RequestFault::few_weights, static_cast<gpu::I64>(length), 0,
                    lookups.weights.size(), from.bag},
                   request);
    }
    for (std::uint64_t i = from.position; i < to.position && !rules.skips_bad_indices; ++i) {
      const std::int64_t index = index_at(lookups.indices, i);
      const ref::Lookup lookup = ref::resolve(rules, table, index);
      if (lookup.kind == ref::Lookup::bad_index && table.keys != nullptr)
        report_fault({RequestFault::key, index, 0, 0, from.bag}, request);
      if (lookup.kind == ref::Lookup::bad_index)
        report_fault({RequestFault::index, index, 0, table.index_limit, from.bag}, request);
      if (lookup.kind == ref::Lookup::bad_map_entry)
        report_fault({RequestFault::map_entry, index, lookup.row, table.rows, from.bag}, request);
    }
    from = to;
  }
  return from;
}

void diagnose_coverage(const Bags& bags, Boundary last) {
  if (last.position != bags.index_count()) {
    // The offsets of FBGEMM's callers may start above 0, and their indices start there too.
    const std::uint64_t first = bags.first().position;
    const auto covered = static_cast<gpu::I64>(last.position - first);
    report_fault({RequestFault::coverage, covered, 0, bags.index_count() - first, 0}, {});
  }
  fail(StatusCode::invalid_argument, "the indices or offsets changed during the call");
}

}  // namespace quantjit
