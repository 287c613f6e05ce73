// Discards most pairs of a query and a quantized row by the bound in top_k/bound.h, at the speed of
// an integer matrix product.
#pragma once

#include <memory>
#include <vector>

#include "top_k/kernel/prefilter_spec.h"
#include "top_k/spans.h"

namespace quantjit {

class Prefilter {
 public:
  /// A group of queries, rounded and packed. All threads share it.
  struct Panels {
    std::byte* packed = nullptr;
    double* inverse_steps = nullptr;
    std::int8_t* weights = nullptr;  ///< One query's, before they are packed.
    std::size_t queries = 0;
  };

  /// One thread's memory.
  struct Workspace {
    std::uint8_t* codes = nullptr;
    jit::RowTermPair* terms = nullptr;
    float* offsets = nullptr;            ///< For each query; see bound::offset.
    std::uint64_t* discarded = nullptr;  ///< For each panel, kLongestSpan words.
    std::int32_t* sums = nullptr;
  };

  using MakeKernel = jit::KernelPtr (*)(Isa, const jit::PrefilterSpec&);

  /// Null if the bound does not hold for such rows.
  static std::unique_ptr<const Prefilter> create(Isa isa, const ref::RowGeometry& row);

  Prefilter(Isa isa, const ref::RowGeometry& row, MakeKernel make_kernel);
  virtual ~Prefilter() = default;

  std::size_t panel_queries() const { return kernels_.size() * lanes_; }
  /// Whether testing all pairs of some rows and queries is quicker than scoring `pairs` of them.
  bool pays(std::size_t rows, std::size_t queries, std::size_t pairs) const;

  Panels carve_panels(Carver& memory, std::size_t queries) const;
  Workspace carve_workspace(Carver& memory, std::size_t queries) const;

  /// The queries lie as jit::query_sum_index describes, `stride` floats apart.
  void pack(const float* queries, std::size_t stride, const Panels& panels) const;
  /// Fills `workspace.discarded`. It returns false instead if the bound fails for one of the rows.
  /// The span is padded as for the score kernel.
  bool test(const Panels& panels, const Workspace& workspace, const RowSpan& span,
            const RowSpan& upcoming) const;

 protected:
  virtual void test_panels(const Panels& panels, const Workspace& workspace, std::size_t count,
                           const RowSpan& upcoming) const;

 private:
  std::size_t panel_bytes() const;
  std::size_t vectors_of(const Panels& panels, std::size_t first) const;
  void pack_query(std::span<const float> query, float sum, const Panels& panels,
                  std::size_t index) const;

  std::size_t lanes_;
  int top_weight_ = 127;
  jit::PrefilterSpec spec_;
  jit::KernelPtr stage_;
  std::vector<jit::KernelPtr> kernels_;  ///< For panels of 1, 2, ... vectors.
};

std::unique_ptr<const Prefilter> make_amx_prefilter(const ref::RowGeometry& row);

}  // namespace quantjit
