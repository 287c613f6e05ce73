// Computes exact scores, with the reference or with generated code.
#pragma once

#include <memory>

#include "base/backend.h"
#include "top_k/kernel/score_generator.h"

namespace quantjit {

class Scorer {
 public:
  virtual ~Scorer() = default;

  /// Scores each row with the first query, and returns the greatest score or a NaN. `upcoming` may
  /// be null.
  virtual float score_rows(const jit::ScoreArgs& args) const = 0;
  /// Scores each row with its own query.
  virtual void score_pairs(const jit::ScoreArgs& args) const = 0;
};

std::unique_ptr<const Scorer> make_scorer(ReferenceBackend, const ref::RowGeometry& row);
std::unique_ptr<const Scorer> make_scorer(JitBackend backend, const ref::RowGeometry& row);

}  // namespace quantjit
