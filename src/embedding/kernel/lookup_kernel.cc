#include "embedding/kernel/lookup_kernel.h"

#include "embedding/kernel/lookup_generator.h"
#include "ref/floats.h"

namespace quantjit {
namespace {

class ReferenceLookup final : public LookupKernel {
 public:
  explicit ReferenceLookup(const LookupSpec& spec) : spec_(spec) {}

  std::uint64_t run(const LookupArgs& args) const override {
    const std::size_t bags =
        is_pooled() ? args.bounds_bytes / args.bound_size + 1 : args.end - args.begin;
    std::uint64_t skipped = 0;
    std::uint64_t begin = args.begin;
    for (std::size_t bag = 0; bag < bags; ++bag) {
      const std::uint64_t end = end_of_bag(args, bag, begin);
      if (end < begin || end > args.end) return kLookupFailed;
      const std::optional<std::uint64_t> outcome =
          pool(args, begin, end, static_cast<char*>(args.out) + bag * args.out_stride_bytes);
      if (!outcome) return kLookupFailed;
      skipped += *outcome;
      begin = end;
    }
    return skipped;
  }

 private:
  bool is_pooled() const { return spec_.rules.mode != Pooling::none; }

  std::uint64_t end_of_bag(const LookupArgs& args, std::size_t bag, std::uint64_t begin) const {
    if (!is_pooled()) return begin + 1;
    if (bag * args.bound_size == args.bounds_bytes) return args.end;
    const IndexType type = args.bound_size == 4 ? IndexType::int32 : IndexType::int64;
    const auto bound = static_cast<std::uint64_t>(ref::load_index(args.bounds, type, bag));
    return spec_.bounds_are_lengths ? begin + bound : bound;
  }

  std::optional<std::uint64_t> pool(const LookupArgs& args, std::uint64_t begin, std::uint64_t end,
                                    void* out) const {
    ref::Bag bag{{&begin, 1, IndexType::int64}};
    if (const std::optional<IndexType> type = spec_.index_type)
      bag.indices = {moved_by(args.indices, begin, size_of(*type)), end - begin, *type};
    if (spec_.weights == WeightFormat::per_lookup)
      bag.weights = moved_by(args.weights, begin, sizeof(float));
    if (spec_.weights == WeightFormat::positional) {
      if (end - begin > args.weight_count) return std::nullopt;
      bag.weights = args.weights;
    }
    return ref::pool_bag(spec_.rules, args.table, bag, out);
  }

  LookupSpec spec_;
};

class JitLookup final : public LookupKernel {
 public:
  JitLookup(Isa isa, const LookupSpec& spec) : code_(jit::lookup_kernel(isa, spec)) {}

  std::uint64_t run(const LookupArgs& args) const override { return (*code_)(&args); }

 private:
  jit::KernelPtr code_;
};

}  // namespace

LookupKernelPtr make_engine(ReferenceBackend, const LookupSpec& spec) {
  return std::make_shared<ReferenceLookup>(spec);
}

LookupKernelPtr make_engine(JitBackend backend, const LookupSpec& spec) {
  return std::make_shared<JitLookup>(backend.isa, spec);
}

}  // namespace quantjit
