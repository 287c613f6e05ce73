// Integer products on AMX. The tiles multiply so fast that the schedule is all about the caches.
//
// If 32 rows of codes fit in L1, they stay there while the weights pass by from L2. The weights are
// taken in parts that fit in L2, and each part serves all rows of a pass before the next is
// fetched. With longer rows, a panel of weights instead meets 128 rows of codes from L2, while the
// next panel is prefetched.
#include "gemm/int8/x86/amx_generator.h"
#include "jit/x86/tiles.h"
#include "linear/int8_engine.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

using jit::kTiledRows;

constexpr std::size_t kLongPassRows = 12 * kTiledRows;
constexpr std::size_t kShortPassRows = 4 * kTiledRows;
/// Multiply-adds in a task: some 8 microseconds, of which configuring the tiles takes 2%.
constexpr std::size_t kTileTaskCost = std::size_t{1} << 23;
/// A pass is divided further than its rows and the caches ask only up to this many tasks.
constexpr std::size_t kEnoughTasks = 12;

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

class AmxEngine final : public LinearEngine {
 public:
  AmxEngine(const LinearDesc& desc, const PackedInt8Weights& weights)
      : shape_(desc.shape),
        out_size_(size_of(desc.options.output.type)),
        keeps_weights_(kTiledRows * shape_.inputs > cpu_facts().l1_bytes * 2 / 3),
        pass_rows_(keeps_weights_ ? kShortPassRows : kLongPassRows),
        least_rows_(
            std::max(cpu_facts().least_tile_rows,
                     ceil_div(cpu_facts().least_tile_cost, shape_.inputs * shape_.outputs))),
        cached_parts_(ceil_div(weights.size(), cpu_facts().l2_bytes * 5 / 8 + 1)),
        small_batches_(Isa::avx512_vnni, desc, weights),
        activations_(Isa::avx512_vnni, weights.layout(), desc.epilogue().input_factor,
                     jit::amx_depth(weights.layout())),
        tiles_(jit::amx_depth(weights.layout())),
        kernel_(kernel_for(desc.options, 0)),
        last_kernel_(kernel_for(desc.options, weights.panels().last())),
        cross_(Isa::avx512, shape_.outputs) {}

  std::size_t scratch_size(std::size_t rows) const override {
    return std::max(small_batches_.scratch_size(rows),
                    activations_.scratch_size(std::min(rows, pass_rows_)));
  }
  std::size_t packed_size() const override { return weights().size(); }
  RowBlocking row_blocking() const override { return {kShortPassRows, kTiledRows}; }
  LinearWeights unpack() const override { return small_batches_.unpack(); }
  LinearEnginePtr with_activation(const LinearDesc& desc) const override {
    return std::make_unique<AmxEngine>(desc, weights());
  }

  void run(const LinearCall& call, Executor* executor) const override {
    if (call.rows < least_rows_) return small_batches_.run(call, executor);
    const std::size_t step = RowBlocking{pass_rows_, kTiledRows}.rows_for(call.rows);
    for (std::size_t first = 0; first < call.rows; first += step)
      run_pass(call.part(first, step, shape_.outputs), executor);
  }

 private:
  const PackedInt8Weights& weights() const { return small_batches_.weights(); }
  const Panels& panels() const { return weights().panels(); }

  jit::KernelPtr kernel_for(const LinearOptions& options, std::size_t panel) const {
    return jit::amx_kernel({weights().layout(), panels()[panel].columns, keeps_weights_,
                            options.activation, options.output});
  }

  void run_pass(const LinearCall& pass, Executor* executor) const {
    const std::size_t row_cost = shape_.inputs * (shape_.outputs + 256);  // With its quantizing.
    const std::size_t task_rows =
        keeps_weights_ ? kShortPassRows : round_up(ceil_div(kTileTaskCost, row_cost), kTiledRows);
    const std::size_t row_tasks = ceil_div(pass.rows, task_rows);
    const std::size_t tasks =
        executor == nullptr ? 1 : std::min(pass.rows * row_cost / kTileTaskCost, kEnoughTasks);
    const std::size_t parts =
        std::min(std::max(cached_parts_, tasks / row_tasks), panels().count());
    const auto block_of = [&](std::size_t task) {
      const std::size_t first = task % row_tasks * task_rows;
      const std::size_t part = task / row_tasks;
      return OutputBlock{first, std::min(first + task_rows, pass.rows),
                         panels().count() * part / parts, panels().count() * (part + 1) / parts};
    };
    if (parts == 1) {
      return parallel_for(executor, row_tasks,
                          [&](std::size_t task) { run_whole_rows(pass, block_of(task)); });
    }
    parallel_ranges(executor, pass.rows, (std::size_t{1} << 15) / shape_.inputs + 1,
                    [&](std::size_t begin, std::size_t end) { quantize(pass, begin, end); });
    parallel_for(executor, row_tasks * parts, [&](std::size_t task) {
      const jit::TileScope tiles(tiles_);
      multiply(pass, block_of(task));
    });
    cross_.run(pass, executor);
  }

  /// Rows are quantized just before their product, so their codes never leave the cache.
  void run_whole_rows(const LinearCall& pass, OutputBlock block) const {
    const jit::TileScope tiles(tiles_);
    const std::size_t step = keeps_weights_ ? kShortPassRows : kTiledRows;
    for (const std::size_t end = block.end_row; block.first_row < end; block.first_row += step) {
      block.end_row = std::min(block.first_row + step, end);
      quantize(pass, block.first_row, block.end_row);
      multiply(pass, block);
      cross_.run(pass.part(block.first_row, block.end_row - block.first_row, shape_.outputs));
    }
  }

  void quantize(const LinearCall& pass, std::size_t begin, std::size_t end) const {
    activations_.quantize({pass.in, pass.in_stride_bytes, pass.in_type}, {pass.scratch, pass.rows},
                          begin, end);
  }

  jit::AmxBlock addresses(const LinearCall& pass, std::size_t row, std::size_t panel) const {
    const ActivationRows::Buffer buffer{pass.scratch, pass.rows};
    return {address_of(activations_.codes(buffer, row)),
            address_of(activations_.terms(buffer, row)), address_of(weights().panel(panel)),
            address_of(pass.out) + row * pass.out_stride_bytes +
                panels()[panel].first_column * out_size_};
  }

  void multiply(const LinearCall& pass, const OutputBlock& block) const {
    jit::AmxWorkspace workspace;  // NOLINT(*-member-init)
    jit::AmxArgs args{.first = {},
                      .step = {},
                      .blocks = 0,
                      .rows = 0,
                      .out_stride_bytes = pass.out_stride_bytes,
                      .next_panel = nullptr,
                      .workspace = &workspace};
    keeps_weights_ ? multiply_by_panels(pass, block, args) : multiply_by_rows(pass, block, args);
  }

  void multiply_by_rows(const LinearCall& pass, const OutputBlock& block,
                        jit::AmxArgs& args) const {
    const bool has_narrow_end = block.end_panel == panels().count() && last_kernel_ != kernel_;
    const std::size_t alike = block.end_panel - block.first_panel - (has_narrow_end ? 1 : 0);
    args.step = {.panel = weights().panel_bytes(), .out = jit::kAmxBlockColumns * out_size_};
    for (std::size_t row = block.first_row; row < block.end_row; row += kTiledRows) {
      args.rows = std::min(kTiledRows, block.end_row - row);
      run_blocks(*kernel_, args, addresses(pass, row, block.first_panel), alike);
      if (has_narrow_end) run_blocks(*last_kernel_, args, addresses(pass, row, panels().last()), 1);
    }
  }

  void multiply_by_panels(const LinearCall& pass, const OutputBlock& block,
                          jit::AmxArgs& args) const {
    const std::size_t whole = (block.end_row - block.first_row) / kTiledRows;
    const std::size_t rest = block.first_row + whole * kTiledRows;
    args.step = {.codes = kTiledRows * activations_.code_row_bytes(),
                 .terms = kTiledRows * weights().layout().term_row_bytes(),
                 .out = kTiledRows * pass.out_stride_bytes};
    for (std::size_t panel = block.first_panel; panel < block.end_panel; ++panel) {
      const jit::Kernel& kernel = *(panel == panels().last() ? last_kernel_ : kernel_);
      args.next_panel = weights().panel(std::min(panel + 1, panels().last()));
      args.rows = kTiledRows;
      run_blocks(kernel, args, addresses(pass, block.first_row, panel), whole);
      args.rows = block.end_row - rest;
      if (args.rows != 0) run_blocks(kernel, args, addresses(pass, rest, panel), 1);
    }
  }

  static void run_blocks(const jit::Kernel& kernel, jit::AmxArgs& args, const jit::AmxBlock& first,
                         std::size_t count) {
    args.first = first;
    args.blocks = count;
    if (count != 0) kernel(&args);
  }

  LinearShape shape_;
  std::size_t out_size_;
  bool keeps_weights_;
  std::size_t pass_rows_;
  std::size_t least_rows_;    ///< Fewer are faster with VNNI.
  std::size_t cached_parts_;  ///< Into how many parts the weights must be cut to fit in L2.
  Int8Engine small_batches_;  ///< It reads the same packed weights.
  ActivationRows activations_;
  jit::TileShapes tiles_;
  jit::KernelPtr kernel_;
  jit::KernelPtr last_kernel_;
  CrossStage cross_;
};

}  // namespace

LinearEnginePtr make_amx_engine(const LinearDesc& desc, const ref::QuantizedMatrix& weights,
                                std::span<const float> bias) {
  const IsaFacts& isa = facts_of(Isa::amx);
  const Panels panels(weights.outputs, isa.lanes, jit::kAmxBlockColumns / isa.lanes);
  return std::make_unique<AmxEngine>(
      desc, PackedInt8Weights(jit::choose_layout(isa, weights), panels, weights, bias));
}

}  // namespace quantjit
