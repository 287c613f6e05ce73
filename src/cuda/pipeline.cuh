// Overlaps the copies of a product's tiles into shared memory with the work on earlier ones.
#pragma once

#include "cuda/primitives.cuh"

namespace quantjit::gpu {

/// For each step in order, calls `fetch(step, stage)` to start its copies, and later
/// `use(step, stage)`, when those of the whole block have arrived. The shared memory has kStages
/// stages. One barrier for each step is enough: it also shows that every thread has finished with
/// the stage of the step before, which the next fetch overwrites.
template <U32 kStages, bool kFeedsTensorCores = false, class Fetch, class Use>
QJ_INLINE void run_pipeline(U32 steps, const Fetch& fetch, const Use& use) {
  QJ_NO_UNROLL
  for (U32 step = 0; step < kStages - 1; ++step) {
    if (step < steps) fetch(step, step);
    end_copy_group();
  }
  U32 stage = 0;
  U32 free_stage = kStages - 1;
  QJ_NO_UNROLL
  for (U32 step = 0; step < steps; ++step) {
    await_copies<kStages - 2>();
    if constexpr (kFeedsTensorCores) publish_to_tensor_cores();
    sync_block();
    if (step + kStages - 1 < steps) fetch(step + kStages - 1, free_stage);
    end_copy_group();
    use(step, stage);
    free_stage = stage;
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
}

}  // namespace quantjit::gpu
