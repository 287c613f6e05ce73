#include <quantjit/embedding.h>

#include <vector>

#include "embedding/lookup_plan.h"
#include "jit/isa_choice.h"

namespace quantjit {

struct EmbeddingBag::Impl {
  Impl(const EmbeddingTable& table, const EmbeddingBagOptions& options)
      : desc(table, options),
        isa(choose_isa(options.isa, options.device)),
        plan({&desc}, engine_for(backend_of(isa.isa, options.device), desc)) {}

  BagDesc desc;
  IsaChoice isa;
  LookupPlan plan;
};

Result<EmbeddingBag> EmbeddingBag::create(const EmbeddingTable& table,
                                          const EmbeddingBagOptions& options) {
  return guarded([&] { return EmbeddingBag(make_plan<Impl>(table, options)); });
}

Status EmbeddingBag::run(const Lookups& lookups, FloatSpan out,
                         const LookupRunOptions& options) const {
  return guarded([&] { impl_->plan.run(lookups, out, options); });
}

const EmbeddingTable& EmbeddingBag::table() const { return impl_->desc.table; }
const EmbeddingBagOptions& EmbeddingBag::options() const { return impl_->desc.options; }
Isa EmbeddingBag::isa() const { return impl_->isa.isa; }
std::string_view EmbeddingBag::isa_reason() const { return impl_->isa.reason; }

struct EmbeddingBagCollection::Impl {
  std::vector<EmbeddingBag> bags;
  LookupPlan plan;
};

namespace {

void require_compatible(const EmbeddingBagOptions& options, const EmbeddingBagOptions& first,
                        std::size_t table) {
  require(options.mode != Pooling::none, "table ", table, " does not pool");
  for (const auto& [agrees, what] : {std::pair{options.offsets == first.offsets, "offset format"},
                                     {options.weights == first.weights, "weight format"},
                                     {options.output.type == first.output.type, "output type"},
                                     {options.device == first.device, "device"}}) {
    require(agrees, "table ", table, " differs from table 0 in its ", what);
  }
}

}  // namespace

Result<EmbeddingBagCollection> EmbeddingBagCollection::create(std::span<const EmbeddingBag> bags) {
  return guarded([&] {
    require(!bags.empty(), "a collection needs at least one table");
    std::vector<const BagDesc*> tables;
    std::vector<const LookupEngine*> engines;
    for (const EmbeddingBag& bag : bags) {
      require_compatible(bag.options(), bags[0].options(), tables.size());
      tables.push_back(&bag.impl_->desc);
      engines.push_back(&bag.impl_->plan.engine());
    }
    return EmbeddingBagCollection(std::make_shared<const Impl>(
        Impl{{bags.begin(), bags.end()}, {std::move(tables), engines[0]->join(engines)}}));
  });
}

Status EmbeddingBagCollection::run(const Lookups& lookups, FloatSpan out,
                                   const LookupRunOptions& options) const {
  return guarded([&] { impl_->plan.run(lookups, out, options); });
}

std::span<const EmbeddingBag> EmbeddingBagCollection::bags() const { return impl_->bags; }
std::size_t EmbeddingBagCollection::dim() const { return impl_->plan.dim(); }

}  // namespace quantjit
