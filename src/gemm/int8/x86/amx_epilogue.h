#pragma once

#include "gemm/int8/x86/amx_generator.h"

namespace quantjit::jit {

/// Turns the integer sums of one segment of a block into floats, a few rows at a time.
///
/// The tile unit and the vector units work side by side. So the sums wait in memory, and their rows
/// are finished between the steps of the next product.
class AmxEpilogue {
 public:
  AmxEpilogue(Emitter& e, const AmxKernelSpec& spec);

  /// Where the tiles are to be stored. No earlier row may still be waiting.
  Mem start_sums();
  /// Makes the stored rows wait. `weights` points behind the segment, which has `inputs` of them.
  /// `terms` and `out` hold the addresses for the first row.
  void enqueue(Gp weights, std::size_t inputs, Mem terms, Mem out);
  /// Takes up to `count` waiting rows.
  void take_rows(std::size_t count);

  // With several segments, the rows are only added to totals, which these two begin and finish.
  void clear_totals();
  /// `weights` points behind the last segment, and `factors` holds the address of the first row's.
  void store_totals(Gp weights, Mem factors, Mem out);

 private:
  bool has_segments() const { return layout_.grouping.segments() > 1; }
  void aim_at_rows(Mem terms, Mem out);
  void load_floats(std::span<const Vec> columns, Mem first);
  void load_scales_and_biases(Gp weights);
  void for_waiting_rows(std::size_t count, const std::function<void(std::span<const Vec>)>& body);
  void add_term(std::span<const Vec> sums, std::span<const Vec> columns, std::size_t row_field);
  void scale_sums(std::span<const Vec> values);
  void store_results(std::span<const Vec> values, Mem factor);

  Emitter& e_;
  const AmxKernelSpec& spec_;
  const Int8Layout& layout_;
  std::size_t vectors_;
  // The next row's sums, terms and results, and the end of the waiting sums.
  Gp sums_;
  Gp terms_;
  Gp out_;
  Mem end_;
  // What the waiting rows need of each column.
  std::vector<Vec> column_sums_;
  std::vector<Vec> zero_points_;
  std::vector<Vec> scales_;
  std::vector<Vec> biases_;
};

}  // namespace quantjit::jit
