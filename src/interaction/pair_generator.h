#pragma once

#include "base/options.h"
#include "jit/kernel_cache.h"

namespace quantjit::jit {

struct PairArgs {
  const float* first;
  const float* others;
  float* transposed;  ///< Room for `depth` times the features, rounded up to whole vectors.
  float* out;
  const float* upcoming;  ///< The next sample's `others`, which is only prefetched.
};

struct PairSpec {
  DotInteractionShape shape = {};
  std::size_t depth = 0;   ///< How many values of each feature this kernel takes.
  bool continues = false;  ///< The sums start from what is in the output.
};

/// The dot products of one sample.
KernelPtr pair_kernel(Isa isa, const PairSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::PairSpec> =
    fields(field("", &jit::PairSpec::shape), field("depth", &jit::PairSpec::depth),
           field("continues", &jit::PairSpec::continues));
