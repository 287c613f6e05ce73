#pragma once

#include "jit/kernel_cache.h"
#include "linear/engine.h"

namespace quantjit {

/// A block of the output. Its first row is a multiple of jit::kRowMultiple.
struct OutputBlock {
  std::size_t first_row;
  std::size_t end_row;
  std::size_t first_panel;
  std::size_t end_panel;
};

/// What the CPU's engines share: dividing a call into passes over some rows, and those into blocks
/// for the threads. In each pass the rows are first prepared, and then multiplied.
class CpuLinearEngine : public LinearEngine {
 public:
  /// No block has more rows.
  static constexpr std::size_t kBlockRows = 96;

  CpuLinearEngine(Isa isa, const LinearShape& shape);

  std::size_t scratch_size(std::size_t rows) const final;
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
  void cross(const LinearCall& pass, std::size_t begin, std::size_t end) const;

  Isa isa_;
  LinearShape shape_;
  jit::KernelPtr cross_;  ///< Null for the reference.
};

/// The JIT back end has one engine for each kind of weights.
LinearEnginePtr make_int8_engine(Isa isa, const LinearDesc& desc,
                                 const ref::QuantizedMatrix& weights, std::span<const float> bias);
LinearEnginePtr make_float_engine(Isa isa, const LinearDesc& desc, std::span<const float> weights,
                                  std::vector<float> bias);

}  // namespace quantjit
