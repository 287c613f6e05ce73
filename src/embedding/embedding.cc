#include <quantjit/embedding.h>

#include <vector>

#include "checks.h"
#include "embedding/lookup_call.h"
#include "embedding/table_plan.h"

namespace quantjit {

struct EmbeddingBag::Impl : TablePlan {
  using TablePlan::TablePlan;
};

Result<EmbeddingBag> EmbeddingBag::create(const EmbeddingTable& table,
                                          const EmbeddingBagOptions& options) {
  return guarded([&] { return EmbeddingBag(std::make_shared<const Impl>(table, options)); });
}

Status EmbeddingBag::run(const Lookups& lookups, FloatSpan out,
                         const LookupRunOptions& options) const {
  const PlacedTable table{impl_.get(), 0};
  return guarded([&] { run_lookups({&table, 1}, lookups, out, options); });
}

const EmbeddingTable& EmbeddingBag::table() const { return impl_->table(); }
const EmbeddingBagOptions& EmbeddingBag::options() const { return impl_->options(); }
Isa EmbeddingBag::isa() const { return impl_->isa().isa; }
std::string_view EmbeddingBag::isa_reason() const { return impl_->isa().reason; }

struct EmbeddingBagCollection::Impl {
  std::vector<EmbeddingBag> bags;
  std::vector<PlacedTable> tables;
  std::size_t dim = 0;
};

namespace {

void require_compatible(const EmbeddingBagOptions& options, const EmbeddingBagOptions& first,
                        std::size_t table) {
  require(options.mode != Pooling::none, "table ", table, " does not pool");
  for (const auto& [agrees, what] : {std::pair{options.offsets == first.offsets, "offset format"},
                                     {options.weights == first.weights, "weight format"},
                                     {options.output.type == first.output.type, "output type"}}) {
    require(agrees, "table ", table, " differs from table 0 in its ", what);
  }
}

}  // namespace

Result<EmbeddingBagCollection> EmbeddingBagCollection::create(std::span<const EmbeddingBag> bags) {
  return guarded([&] {
    require(!bags.empty(), "a collection needs at least one table");
    auto impl = std::make_shared<Impl>();
    impl->bags.assign(bags.begin(), bags.end());
    for (const EmbeddingBag& bag : bags) {
      require_compatible(bag.options(), bags[0].options(), impl->tables.size());
      impl->tables.push_back({bag.impl_.get(), impl->dim});
      impl->dim += bag.impl_->dim();
    }
    return EmbeddingBagCollection(std::move(impl));
  });
}

Status EmbeddingBagCollection::run(const Lookups& lookups, FloatSpan out,
                                   const LookupRunOptions& options) const {
  return guarded([&] { run_lookups(impl_->tables, lookups, out, options); });
}

std::span<const EmbeddingBag> EmbeddingBagCollection::bags() const { return impl_->bags; }
std::size_t EmbeddingBagCollection::dim() const { return impl_->dim; }

}  // namespace quantjit
