#include "linear/linear_call.h"

#include "checks.h"
#include "jit/tile.h"
#include "parallel.h"
#include "scratch.h"

namespace quantjit {
namespace {

/// Threads share this many rows between two meetings.
constexpr std::size_t kBatchRows = 4 * LinearEngine::kBlockRows;
/// Multiply-adds in a task: some 5 microseconds with VNNI, and 30 in fp32 with AVX2.
constexpr std::size_t kLinearTaskCost = std::size_t{1} << 21;
constexpr std::size_t kMaxLinearTasks = 256;

/// Of one batch. A few rows take as long as a whole tile, since both wait for the weights to
/// arrive, and preparing a row takes about as long as 64 more outputs would.
std::size_t cost_of(const LinearShape& shape, std::size_t rows) {
  return std::clamp(rows, jit::kTileRows, kBatchRows) * shape.inputs * (shape.outputs + 64);
}

/// Divides rows into the fewest blocks, of nearly equal size and whole tiles.
std::size_t block_size(std::size_t rows, std::size_t most) {
  return rows <= most ? most : round_up(ceil_div(rows, ceil_div(rows, most)), jit::kRowMultiple);
}

void run_batch_in_parallel(const LinearEngine& engine, const LinearShape& shape,
                           const RowBatch& batch, Executor* executor) {
  parallel_ranges(executor, batch.rows, round_up((std::size_t{1} << 15) / shape.inputs + 1, 2),
                  [&](std::size_t begin, std::size_t end) { engine.prepare(batch, begin, end); });

  // With few rows there is one block of them, and the outputs are divided instead.
  const std::size_t rows = block_size(batch.rows, engine.block_rows());
  const std::size_t row_blocks = ceil_div(batch.rows, rows);
  const std::size_t panels = engine.panel_count();
  const std::size_t tasks = std::min(cost_of(shape, batch.rows) / kLinearTaskCost, kMaxLinearTasks);
  const std::size_t parts = std::clamp<std::size_t>(tasks / row_blocks, 1, panels);
  parallel_for(executor, row_blocks * parts, [&](std::size_t task) {
    const std::size_t first_row = task / parts * rows;
    const std::size_t part = task % parts;
    engine.multiply(batch, {first_row, std::min(batch.rows, first_row + rows),
                            panels * part / parts, panels * (part + 1) / parts});
  });
}

}  // namespace

std::size_t linear_scratch_size(const LinearEngine& engine, std::size_t rows) {
  return engine.scratch_size(std::min(rows, kBatchRows)) + Scratch::kSlack;
}

void run_linear(const LinearEngine& engine, const LinearShape& shape, RowBatch call,
                Executor* executor) {
  const bool in_parallel = executor != nullptr && cost_of(shape, call.rows) >= 2 * kLinearTaskCost;
  // Alone, a thread multiplies each block while its codes are still in the cache.
  const std::size_t step = block_size(call.rows, in_parallel ? kBatchRows : engine.block_rows());
  RowBatch batch = call;
  for (std::size_t first = 0; first < call.rows; first += step) {
    batch.in = call.in + first * call.in_stride_bytes;
    batch.out = call.out + first * call.out_stride_bytes;
    batch.rows = std::min(step, call.rows - first);
    if (in_parallel) {
      run_batch_in_parallel(engine, shape, batch, executor);
    } else {
      engine.prepare(batch, 0, batch.rows);
      engine.multiply(batch, {0, batch.rows, 0, engine.panel_count()});
    }
  }
}

}  // namespace quantjit
