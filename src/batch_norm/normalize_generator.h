// The kernel that applies batch norm's coefficients, as ref::normalize_plane does.
#pragma once

#include "jit/kernel_cache.h"
#include "ref/batch_norm.h"

namespace quantjit::jit {

// The members of ref::Coefficients are packed in runs, so that one load fetches a vector of them:
//
//     | prescale 0-15 | offset 0-15 | scale 0-15 | bias 0-15 | prescale 16-31 | offset 16-31 | ...
enum Coefficient { kPrescale, kOffset, kScale, kBias, kCoefficients };
constexpr std::size_t kCoefficientRun = 16;

constexpr std::size_t coefficient_index(std::size_t channel, Coefficient kind) {
  return (channel / kCoefficientRun * kCoefficients + kind) * kCoefficientRun +
         channel % kCoefficientRun;
}

inline void pack_coefficients(float* packed, std::size_t channel, const ref::Coefficients& values) {
  packed[coefficient_index(channel, kPrescale)] = values.prescale;
  packed[coefficient_index(channel, kOffset)] = values.offset;
  packed[coefficient_index(channel, kScale)] = values.scale;
  packed[coefficient_index(channel, kBias)] = values.bias;
}

struct NormalizeSpec {
  FloatType type = FloatType::float32;
  Activation activation = {};
  /// A row holds one value for each of this many channels. If it is 0, a row holds `length` values
  /// of a single channel instead, and the next row belongs to the next channel.
  std::size_t channels = 0;
  /// The output bypasses the cache. It must be fp32, and each row must start on a cache line.
  bool streams = false;
};

struct NormalizeArgs {
  const void* in;
  void* out;
  std::uint64_t rows;  ///< At least one.
  std::uint64_t length;
  /// If each row is a single channel, this points at the first row's prescale, and all the rows'
  /// channels lie in one run.
  const float* coefficients;
  std::uint64_t has_prescales = 1;  ///< If it is 0, all of them are 1, and need not be loaded.
};

KernelPtr normalize_kernel(Isa isa, const NormalizeSpec& spec);

}  // namespace quantjit::jit

template <>
inline constexpr auto quantjit::kFields<quantjit::jit::NormalizeSpec> = fields(
    field("type", &jit::NormalizeSpec::type), field("clamp_", &jit::NormalizeSpec::activation),
    field("channels", &jit::NormalizeSpec::channels),
    field("streams", &jit::NormalizeSpec::streams));
