#include "batch_norm/normalizer.h"

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

constexpr std::size_t kValuesPerTask = std::size_t{1} << 16;
/// From this many times the size of L2, the input and the output together overflow L3.
constexpr std::size_t kStreamedL2s = 32;

}  // namespace

Normalizer::Kernels::Kernels(Isa isa, jit::NormalizeSpec spec)
    : cached(jit::normalize_kernel(isa, spec)) {
  spec.streams = spec.type == FloatType::float32;
  streaming = jit::normalize_kernel(isa, spec);
}

// An ordinary store first reads its line, which is a third of the traffic. In place, that line has
// been read anyway.
const jit::Kernel& Normalizer::Kernels::choose(const NormCall& call, std::size_t row_bytes) const {
  const bool is_aligned =
      (reinterpret_cast<std::uintptr_t>(call.out) | row_bytes) % kCacheLine == 0;
  const bool is_large = call.in.size_bytes() >= kStreamedL2s * cpu_facts().l2_bytes;
  return is_aligned && is_large && call.out != call.in.data ? *streaming : *cached;
}

Normalizer::Normalizer(Isa isa, const NormDesc& desc)
    : channels_(desc.channels),
      across_channels_(isa, {desc.options.type, desc.options.activation, desc.channels}),
      within_channel_(isa, {desc.options.type, desc.options.activation, 0}) {}

std::size_t Normalizer::coefficient_bytes() const {
  return round_up(channels_, jit::kCoefficientRun) * sizeof(ref::Coefficients);
}

void Normalizer::apply(const NormCall& call, const PackedCoefficients& coefficients) const {
  if (call.in.inner == 1) {
    apply_across_channels(call, coefficients);
  } else {
    apply_within_channels(call, coefficients);
  }
}

void Normalizer::apply_across_channels(const NormCall& call,
                                       const PackedCoefficients& coefficients) const {
  const std::size_t row_bytes = channels_ * size_of(call.in.type);
  const jit::Kernel& kernel = across_channels_.choose(call, row_bytes);
  parallel_ranges(call.executor, call.in.outer, kValuesPerTask / channels_,
                  [&](std::size_t row, std::size_t end) {
                    const jit::NormalizeArgs args{call.in.data + row * row_bytes,
                                                  call.out + row * row_bytes,
                                                  end - row,
                                                  channels_,
                                                  coefficients.data,
                                                  coefficients.has_prescales};
                    kernel(&args);
                  });
}

// A kernel call takes consecutive channels only as long as their coefficients are consecutive too.
void Normalizer::apply_within_channels(const NormCall& call,
                                       const PackedCoefficients& coefficients) const {
  const std::size_t length = call.in.inner;
  const std::size_t row_bytes = length * size_of(call.in.type);
  const jit::Kernel& kernel = within_channel_.choose(call, row_bytes);
  const auto apply_rows = [&](std::size_t row, std::size_t end) {
    while (row < end) {
      const std::size_t channel = row % channels_;
      const std::size_t count = std::min(
          {end - row, channels_ - channel, jit::kCoefficientRun - channel % jit::kCoefficientRun});
      const jit::NormalizeArgs args{
          call.in.data + row * row_bytes, call.out + row * row_bytes, count, length,
          coefficients.data + jit::coefficient_index(channel, jit::kPrescale)};
      kernel(&args);
      row += count;
    }
  };
  parallel_ranges(call.executor, call.in.outer * channels_, kValuesPerTask / length, apply_rows);
}

}  // namespace quantjit
