#pragma once

#include "linear/engine.h"

namespace quantjit {

/// What `Linear::scratch_size` returns.
std::size_t linear_scratch_size(const LinearEngine& engine, std::size_t rows);

/// Runs all of `call`'s rows, whose buffers have been checked, a batch at a time. `call.scratch`
/// comes from a Scratch of `linear_scratch_size` bytes.
void run_linear(const LinearEngine& engine, const LinearShape& shape, RowBatch call,
                Executor* executor);

}  // namespace quantjit
