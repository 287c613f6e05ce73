// The interface between a top-k plan and its back ends.
#pragma once

#include <memory>

#include <quantjit/top_k.h>

#include "base/backend.h"
#include "base/scratch.h"
#include "ref/row_geometry.h"

namespace quantjit {

/// A table that the plan's device can read.
struct SearchDesc {
  std::size_t rows() const { return table.spec().rows; }

  EmbeddingTable table;
  ref::RowGeometry row;
};

/// What the scratch memory of a call depends on.
struct SearchShape {
  std::size_t batch;
  std::size_t k;
  std::size_t excluded;  ///< The length of all lists together.
  std::size_t threads;
  std::size_t allowed_keys;  ///< In one list.
};

/// One call whose buffers have been checked. Their contents have not.
struct SearchCall {
  SearchShape shape;
  ConstFloatSpan queries;
  float* scores;
  std::int64_t* rows;
  std::size_t allow_stride;  ///< In bytes; 0 if the queries share one mask.
  const TopKRunOptions& options;
  std::byte* scratch = nullptr;  ///< Aligned to a cache line.
};

class SearchEngine {
 public:
  virtual ~SearchEngine() = default;

  virtual std::size_t scratch_size(const SearchShape& shape) const = 0;
  /// Returns how many pairs of a query and a row it scored exactly. A GPU does not count them.
  virtual std::uint64_t run(const SearchCall& call) const = 0;
};

using SearchEnginePtr = std::unique_ptr<const SearchEngine>;

SearchEnginePtr make_engine(ReferenceBackend, const SearchDesc& desc);
SearchEnginePtr make_engine(JitBackend backend, const SearchDesc& desc);
SearchEnginePtr make_engine(CudaBackend backend, const SearchDesc& desc);

/// `TopK::run`, but it throws, and returns what the engine does. That shows which path ran.
std::uint64_t search_and_count(const TopK& plan, ConstFloatSpan queries, std::size_t batch,
                               std::size_t k, std::span<float> scores, std::span<std::int64_t> rows,
                               const TopKRunOptions& options);

}  // namespace quantjit
