#pragma once

#include "linear/cross_stage.h"
#include "linear/engine.h"

namespace quantjit {

/// A block of the output. Its first row is a multiple of jit::kRowMultiple.
struct OutputBlock {
  std::size_t first_row;
  std::size_t end_row;
  std::size_t first_panel;
  std::size_t end_panel;
};

/// The schedule for engines whose tiles are vector registers. It divides a call into passes over
/// some rows, and each pass into blocks for the threads. In a pass, all rows are first prepared and
/// then multiplied. An engine that needs another schedule implements LinearEngine directly.
class BlockedEngine : public LinearEngine {
 public:
  /// No block has more rows.
  static constexpr std::size_t kBlockRows = 96;

  BlockedEngine(Isa isa, const LinearShape& shape);

  std::size_t scratch_size(std::size_t rows) const final;
  RowBlocking row_blocking() const final;
  void run(const LinearCall& call, Executor* executor) const final;

 protected:
  Isa isa() const { return isa_; }
  const LinearShape& shape() const { return shape_; }

 private:
  virtual std::size_t block_rows() const { return kBlockRows; }
  virtual std::size_t pass_scratch_size(std::size_t rows) const = 0;
  /// Into how many parts the outputs may be divided.
  virtual std::size_t panel_count() const = 0;
  /// Converts some of the pass's rows to the form that `multiply` reads, in the scratch memory.
  virtual void prepare(const LinearCall& pass, std::size_t begin, std::size_t end) const = 0;
  virtual void multiply(const LinearCall& pass, const OutputBlock& block) const = 0;

  void run_pass_in_parallel(const LinearCall& pass, Executor* executor) const;

  Isa isa_;
  LinearShape shape_;
  CrossStage cross_;
};

LinearEnginePtr make_float_engine(Isa isa, const LinearDesc& desc, std::span<const float> weights,
                                  std::vector<float> bias);

}  // namespace quantjit
