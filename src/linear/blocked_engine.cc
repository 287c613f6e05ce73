#include "linear/blocked_engine.h"

#include "base/checks.h"
#include "gemm/tile.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

/// Rows per pass. All threads quantize these rows, wait for each other, then multiply them.
constexpr std::size_t kPassRows = 4 * BlockedEngine::kBlockRows;
/// Multiply-adds in a task: some 5 microseconds with VNNI, and 30 in fp32 with AVX2.
constexpr std::size_t kLinearTaskCost = std::size_t{1} << 21;
constexpr std::size_t kMaxLinearTasks = 256;

/// The cost of one pass, in multiply-adds. A few rows take as long as a whole tile, since both wait
/// for the weights to arrive. Preparing a row takes about as long as 64 more outputs would.
std::size_t cost_of(const LinearShape& shape, std::size_t rows) {
  return std::clamp(rows, jit::kTileRows, kPassRows) * shape.inputs * (shape.outputs + 64);
}

}  // namespace

BlockedEngine::BlockedEngine(Isa isa, const LinearShape& shape)
    : isa_(isa), shape_(shape), cross_(isa, shape.outputs) {}

void BlockedEngine::run_pass_in_parallel(const LinearCall& pass, Executor* executor) const {
  parallel_ranges(executor, pass.rows, round_up((std::size_t{1} << 15) / shape_.inputs + 1, 2),
                  [&](std::size_t begin, std::size_t end) { prepare(pass, begin, end); });

  // With few rows there is one block of them, and the outputs are divided instead.
  const std::size_t rows = row_blocking().rows_for(pass.rows);
  const std::size_t row_blocks = ceil_div(pass.rows, rows);
  const std::size_t panels = panel_count();
  const std::size_t tasks = std::min(cost_of(shape_, pass.rows) / kLinearTaskCost, kMaxLinearTasks);
  const std::size_t parts = std::clamp<std::size_t>(tasks / row_blocks, 1, panels);
  parallel_for(executor, row_blocks * parts, [&](std::size_t task) {
    const std::size_t first_row = task / parts * rows;
    const std::size_t part = task % parts;
    multiply(pass, {first_row, std::min(pass.rows, first_row + rows), panels * part / parts,
                    panels * (part + 1) / parts});
  });
  cross_.run(pass, executor);
}

RowBlocking BlockedEngine::row_blocking() const { return {block_rows(), jit::kRowMultiple}; }

std::size_t BlockedEngine::scratch_size(std::size_t rows) const {
  return pass_scratch_size(std::min(rows, kPassRows));
}

void BlockedEngine::run(const LinearCall& call, Executor* executor) const {
  const bool in_parallel = executor != nullptr && cost_of(shape_, call.rows) >= 2 * kLinearTaskCost;
  // A single thread multiplies each block while its codes are still in the cache.
  const std::size_t step =
      RowBlocking{in_parallel ? kPassRows : block_rows(), jit::kRowMultiple}.rows_for(call.rows);
  for (std::size_t first = 0; first < call.rows; first += step) {
    const LinearCall pass = call.part(first, step, shape_.outputs);
    if (in_parallel) {
      run_pass_in_parallel(pass, executor);
    } else {
      prepare(pass, 0, pass.rows);
      multiply(pass, {0, pass.rows, 0, panel_count()});
      cross_.run(pass);
    }
  }
}

}  // namespace quantjit
