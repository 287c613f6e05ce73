#pragma once

#include <array>

#include "gemm/int8/activation_generator.h"

namespace quantjit {

/// Quantizes a layer's input into scratch memory. That holds the codes of all rows, padded to whole
/// row groups, and then their terms; see Int8Layout.
class ActivationRows {
 public:
  struct Input {
    const std::byte* first;
    std::size_t stride_bytes;
    FloatType type;
  };

  /// The scratch memory for `rows` rows.
  struct Buffer {
    std::byte* start;
    std::size_t rows;
  };

  ActivationRows(Isa isa, const jit::Int8Layout& layout, float input_factor,
                 std::size_t tile_depth = 0)
      : term_row_bytes_(layout.term_row_bytes()), input_factor_(input_factor) {
    jit::ActivationSpec spec{.layout = layout, .tile_depth = tile_depth};
    row_group_ = spec.row_group();
    depth_ = spec.depth();
    code_row_bytes_ = spec.code_row_bytes();
    for (const FloatType type : enumerators<FloatType>()) {
      spec.type = type;
      kernels_[static_cast<std::size_t>(type)] = jit::activation_quantizer(isa, spec);
    }
  }

  std::size_t code_row_bytes() const { return code_row_bytes_; }
  std::size_t scratch_size(std::size_t rows) const {
    return terms_offset(rows) + rows * term_row_bytes_;
  }

  std::byte* codes(Buffer buffer, std::size_t row) const {
    const std::size_t within_group = row & (row_group_ - 1);
    return buffer.start + (row - within_group) * code_row_bytes_ + within_group * depth_;
  }
  std::byte* terms(Buffer buffer, std::size_t row) const {
    return buffer.start + terms_offset(buffer.rows) + row * term_row_bytes_;
  }

  void quantize(Input in, Buffer buffer, std::size_t begin, std::size_t end) const {
    const jit::Kernel& kernel = *kernels_[static_cast<std::size_t>(in.type)];
    for (std::size_t row = begin; row < end; ++row) {
      const jit::ActivationArgs args{.in = in.first + row * in.stride_bytes,
                                     .codes = codes(buffer, row),
                                     .terms = terms(buffer, row),
                                     .input_factor = input_factor_};
      kernel(&args);
    }
  }

 private:
  std::size_t terms_offset(std::size_t rows) const {
    return ((rows + row_group_ - 1) & ~(row_group_ - 1)) * code_row_bytes_;
  }

  std::size_t row_group_;
  std::size_t depth_;
  std::size_t code_row_bytes_;
  std::size_t term_row_bytes_;
  float input_factor_;
  std::array<jit::KernelPtr, kSpellings<FloatType>.size()> kernels_;  ///< By input type.
};

}  // namespace quantjit
