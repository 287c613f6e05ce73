#include "batch_norm/normalizer.h"

#include "base/checks.h"
#include "threads/parallel.h"

namespace quantjit {
namespace {

constexpr std::size_t kValuesPerTask = std::size_t{1} << 16;

}  // namespace

Normalizer::Normalizer(Isa isa, const NormDesc& desc)
    : channels_(desc.channels),
      across_channels_(
          jit::normalize_kernel(isa, {desc.options.type, desc.options.activation, desc.channels})),
      within_channel_(jit::normalize_kernel(isa, {desc.options.type, desc.options.activation, 0})) {
}

std::size_t Normalizer::coefficient_bytes() const {
  return round_up(channels_, jit::kCoefficientRun) * sizeof(ref::Coefficients);
}

void Normalizer::apply(const NormCall& call, const float* coefficients) const {
  if (call.in.inner == 1) {
    apply_across_channels(call, coefficients);
  } else {
    apply_within_channels(call, coefficients);
  }
}

void Normalizer::apply_across_channels(const NormCall& call, const float* coefficients) const {
  const std::size_t row_bytes = channels_ * size_of(call.in.type);
  parallel_ranges(call.executor, call.in.outer, kValuesPerTask / channels_,
                  [&](std::size_t row, std::size_t end) {
                    const jit::NormalizeArgs args{call.in.data + row * row_bytes,
                                                  call.out + row * row_bytes, end - row, channels_,
                                                  coefficients};
                    (*across_channels_)(&args);
                  });
}

// A kernel call takes consecutive channels only as long as their coefficients are consecutive too.
void Normalizer::apply_within_channels(const NormCall& call, const float* coefficients) const {
  const std::size_t length = call.in.inner;
  const std::size_t row_bytes = length * size_of(call.in.type);
  const auto apply_rows = [&](std::size_t row, std::size_t end) {
    while (row < end) {
      const std::size_t channel = row % channels_;
      const std::size_t count = std::min(
          {end - row, channels_ - channel, jit::kCoefficientRun - channel % jit::kCoefficientRun});
      const jit::NormalizeArgs args{call.in.data + row * row_bytes, call.out + row * row_bytes,
                                    count, length,
                                    coefficients + jit::coefficient_index(channel, jit::kPrescale)};
      (*within_channel_)(&args);
      row += count;
    }
  };
  parallel_ranges(call.executor, call.in.outer * channels_, kValuesPerTask / length, apply_rows);
}

}  // namespace quantjit
