// FBGEMM's compressed_indices_remap.
#include <quantjit/compat/fbgemm.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace quantjit::fbgemm::detail {
namespace {

/// The mapping of a large table is itself too large for the caches.
constexpr std::size_t kEntriesAhead = 32;

template <class Index>
void check_remap(const Remap& request) {
  const auto* offsets = static_cast<const Index*>(request.offsets);
  require(offsets != nullptr, "offsets is null");
  require(offsets[0] >= 0, "the first offset is negative: ", offsets[0]);
  for (std::int32_t i = 1; i < request.offsets_numel; ++i) {
    require(offsets[i] >= offsets[i - 1], "bag ", i - 1, ": its end, offset ", offsets[i],
            ", is before its start, ", offsets[i - 1]);
  }
  if (offsets[request.offsets_numel - 1] == offsets[0]) return;
  require(request.indices != nullptr, "indices is null");
  require(request.mapping != nullptr, "compressed_indices_mapping is null");
  require(request.out_indices != nullptr, "out_indices is null");
  require(request.weights == nullptr || request.out_weights != nullptr, "out_weights is null");
}

// Which entries are pruned cannot be predicted, so a pruned one is stored too, to a spare place.
template <class Index, bool kHasWeights>
void remap_bags(const Remap& request) {
  const auto* indices = static_cast<const Index*>(request.indices);
  const auto* offsets = static_cast<const Index*>(request.offsets);
  auto* out_indices = static_cast<Index*>(request.out_indices);
  auto* out_offsets = static_cast<Index*>(request.out_offsets);
  const auto last = static_cast<std::size_t>(offsets[request.offsets_numel - 1]);
  auto position = static_cast<std::size_t>(offsets[0]);
  Index spare_index = 0;
  float spare_weight = 0;
  Index kept = 0;
  out_offsets[0] = 0;
  for (std::int32_t bag = 0; bag + 1 < request.offsets_numel; ++bag) {
    for (const auto end = static_cast<std::size_t>(offsets[bag + 1]); position < end; ++position) {
      const Index ahead = indices[std::min(position + kEntriesAhead, last - 1)];
      __builtin_prefetch(request.mapping + std::max<Index>(ahead, 0));
      const Index index = indices[position];
      if (index < 0) fail(StatusCode::bad_index, "bag ", bag, ": index ", index, " is negative");
      const std::int32_t entry = request.mapping[index];
      const std::size_t is_kept = entry != -1 ? 1 : 0;
      *std::array{&spare_index, out_indices + kept}[is_kept] = entry;
      if constexpr (kHasWeights)
        *std::array{&spare_weight, request.out_weights + kept}[is_kept] = request.weights[position];
      kept += static_cast<Index>(is_kept);
    }
    out_offsets[bag + 1] = kept;
  }
}

template <class Index>
Status remap_as(const Remap& request) {
  Status status = guarded([&] {
    require(request.offsets_numel > 0, "offsets_numel is ", request.offsets_numel,
            ", but even an empty batch has one offset");
    require(request.out_offsets != nullptr, "out_offsets is null");
    check_remap<Index>(request);
    if (request.weights != nullptr) return remap_bags<Index, true>(request);
    remap_bags<Index, false>(request);
  });
  if (!status.ok() && request.out_offsets != nullptr)
    std::fill_n(static_cast<Index*>(request.out_offsets), request.offsets_numel, -1);
  return status;
}

}  // namespace

Status remap(const Remap& request, IndexType type) {
  return type == IndexType::int32 ? remap_as<std::int32_t>(request)
                                  : remap_as<std::int64_t>(request);
}

}  // namespace quantjit::fbgemm::detail
