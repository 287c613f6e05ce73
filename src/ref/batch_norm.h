// The definitions of batch norm's two passes. Generated kernels take the same arguments.
#pragma once

#include <cstddef>
#include <cstdint>

#include <quantjit/batch_norm.h>

namespace quantjit::ref {

/// Sums are kept for each column of a matrix of floats, in fp64, of the values less a shift.
struct DeviationShape {
  FloatType type;
  std::size_t columns;
  std::size_t row_stride;  ///< In elements.
};

struct DeviationArgs {
  const void* in;
  std::uint64_t rows;  ///< At least one.
  /// Each has room for the columns, rounded up to 8.
  const double* shifts;
  double* sums;
  double* squares;
  /// A hint: the rows that will be read soon lie this many bytes from these.
  std::uint64_t prefetch_offset = 0;
};

void add_deviations(const DeviationShape& shape, const DeviationArgs& args);

/// The moments of `count` values, from their sums. The shift is one of the values, so what cancels
/// here is at most `count` times the result.
Moments moments_from_sums(std::uint64_t count, double shift, double sum, double squares);

/// A channel's values become `fma(fma(x, prescale, offset), scale, bias)`. The first step takes
/// away the mean as far as fp32 holds it, which is exact for values near it, and `bias` has the
/// rest. `prescale` is a power of two that keeps extreme channels within fp32's range.
enum Coefficient { kPrescale, kOffset, kScale, kBias, kCoefficients };

/// Each kind of coefficient comes in runs of this many channels.
constexpr std::size_t kCoefficientRun = 16;
constexpr std::size_t coefficient_index(std::size_t channel, Coefficient kind) {
  return (channel / kCoefficientRun * kCoefficients + kind) * kCoefficientRun +
         channel % kCoefficientRun;
}

void set_coefficients(float* coefficients, std::size_t channel, double mean,
                      double inverse_deviation, double weight, double bias);

struct NormalizeShape {
  FloatType type;
  Activation activation;
  /// A row has one value of each of this many channels. If it is 0, a row is `length` values of
  /// one.
  std::size_t channels;
};

struct NormalizeArgs {
  const void* in;
  void* out;
  std::uint64_t rows;  ///< At least one.
  std::uint64_t length;
  /// Where each row has one channel, this points at the first row's, and all lie in one run.
  const float* coefficients;
};

void normalize(const NormalizeShape& shape, const NormalizeArgs& args);

}  // namespace quantjit::ref
