#include "top_k/scorer.h"

#include <bit>
#include <limits>

#include "ref/floats.h"

namespace quantjit {
namespace {

class ReferenceScorer final : public Scorer {
 public:
  explicit ReferenceScorer(const ref::RowGeometry& row) : row_(row) {}

  float score_rows(const jit::ScoreArgs& args) const override {
    float greatest = -std::numeric_limits<float>::infinity();
    for (std::size_t i = 0; i < args.count; ++i) {
      args.scores[i] = score(args.rows[i], args.queries[0]);
      greatest = ref::maximum(greatest, args.scores[i]);
    }
    return greatest;
  }

  void score_pairs(const jit::ScoreArgs& args) const override {
    for (std::size_t i = 0; i < args.count; ++i)
      args.scores[i] = score(args.rows[i], args.queries[i]);
  }

 private:
  float score(const std::uint8_t* row, const float* query) const {
    return ref::row_score(row_, row, {query, row_.dim}, query[jit::query_sum_index(row_.dim)]);
  }

  ref::RowGeometry row_;
};

class JitScorer final : public Scorer {
 public:
  JitScorer(Isa isa, const ref::RowGeometry& row)
      : rows_(jit::score_kernel(isa, {.row = row, .has_one_query = true})),
        prefetching_(
            jit::score_kernel(isa, {.row = row, .has_one_query = true, .prefetches = true})),
        pairs_(jit::score_kernel(isa, {.row = row})) {}

  float score_rows(const jit::ScoreArgs& args) const override {
    const jit::Kernel& kernel = args.upcoming == nullptr ? *rows_ : *prefetching_;
    return std::bit_cast<float>(static_cast<std::uint32_t>(kernel(&args)));
  }

  void score_pairs(const jit::ScoreArgs& args) const override { (*pairs_)(&args); }

 private:
  jit::KernelPtr rows_;
  jit::KernelPtr prefetching_;
  jit::KernelPtr pairs_;
};

}  // namespace

std::unique_ptr<const Scorer> make_scorer(ReferenceBackend, const ref::RowGeometry& row) {
  return std::make_unique<ReferenceScorer>(row);
}

std::unique_ptr<const Scorer> make_scorer(JitBackend backend, const ref::RowGeometry& row) {
  return std::make_unique<JitScorer>(backend.isa, row);
}

}  // namespace quantjit
