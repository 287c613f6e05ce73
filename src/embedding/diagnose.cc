#include "embedding/diagnose.h"

#include "base/error.h"

namespace quantjit {
namespace {

/// Says what is wrong with a bag's bounds, or returns an empty string.
std::string bounds_fault(const Bags& bags, Boundary from, Boundary to) {
  if (bags.are_in_order(from, to)) return "";
  if (bags.are_lengths()) {
    return concat("length ", bags.offset(from.bag), " is outside [0, ",
                  bags.index_count() - from.position, "], the indices that remain");
  }
  return concat("its end, offset ", static_cast<std::int64_t>(to.position), ", is outside [",
                from.position, ", ", bags.index_count(),
                "]; offsets must rise and stay within the indices");
}

/// Says what is wrong with an index, or returns an empty string.
std::string index_fault(const ref::PoolingRules& rules, const ref::Table& table,
                        std::int64_t index) {
  const ref::Lookup lookup = ref::resolve(rules, table, index);
  if (lookup.kind == ref::Lookup::bad_index) {
    return concat("index ", index, " is outside [0, ", table.index_limit, ")");
  }
  if (lookup.kind != ref::Lookup::bad_map_entry) return "";
  return concat("index ", index, " maps to row ", lookup.row, ", outside [0, ", table.rows, ")");
}

}  // namespace

Boundary diagnose_table(const ref::PoolingRules& rules, const ref::Table& table,
                        std::optional<WeightFormat> weights, const Lookups& lookups,
                        const Bags& bags, Boundary from, std::size_t end,
                        const std::string& table_label) {
  for (std::size_t number = 0; from.bag < end; ++number) {
    const auto report = [&](StatusCode code, const std::string& fault) {
      if (fault.empty()) return;
      fail(code, table_label, bags.pooled() ? "bag " : "lookup ", number, ": ", fault);
    };
    const Boundary to = bags.advance(from, from.bag + 1);
    report(StatusCode::invalid_argument, bounds_fault(bags, from, to));
    const std::uint64_t length = to.position - from.position;
    if (weights == WeightFormat::positional && length > lookups.weights.size()) {
      report(StatusCode::invalid_argument, concat("it has ", length, " lookups, but there are ",
                                                  lookups.weights.size(), " positional weights"));
    }
    for (std::uint64_t i = from.position; i < to.position && !rules.skips_bad_indices; ++i) {
      const std::int64_t index = ref::load_index(lookups.indices.data(), lookups.indices.type(), i);
      report(StatusCode::bad_index, index_fault(rules, table, index));
    }
    from = to;
  }
  return from;
}

void diagnose_coverage(const Bags& bags, Boundary last) {
  require(last.position == bags.index_count(), "the offsets cover ", last.position, " of the ",
          bags.index_count(), " indices");
  fail(StatusCode::invalid_argument, "the indices or offsets changed during the call");
}

}  // namespace quantjit
