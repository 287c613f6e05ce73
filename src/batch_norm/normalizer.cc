#include "batch_norm/normalizer.h"

#include "checks.h"
#include "isa_choice.h"
#include "parallel.h"

namespace quantjit {
namespace {

constexpr std::size_t kMaxChannels = std::size_t{1} << 24;
constexpr std::size_t kValuesPerTask = std::size_t{1} << 16;

const BatchNormOptions& checked(std::size_t channels, const BatchNormOptions& options) {
  require_channels(channels);
  require_enum(options.layout, ChannelLayout::channels_last, "the layout");
  require_enum(options.type, FloatType::bfloat16, "the data type");
  require_eps(options.eps);
  validate(options.activation);
  return options;
}

}  // namespace

void require_channels(std::size_t count) {
  require_in_range(count, 1, kMaxChannels, "the number of channels");
}

void require_eps(double eps) {
  require(eps >= 0 && std::isfinite(eps), "eps is ", eps, ", not a finite number from 0 up");
}

Normalizer::Normalizer(std::size_t channels, const BatchNormOptions& options)
    : channels_(channels),
      options_(checked(channels, options)),
      isa_(choose_isa(options.isa)),
      across_channels_(isa_.isa, {options.type, options.activation, channels}),
      within_channel_(isa_.isa, {options.type, options.activation, 0}) {}

std::size_t Normalizer::coefficient_count() const {
  return round_up(channels_, ref::kCoefficientRun) * ref::kCoefficients;
}

ChannelView Normalizer::checked_input(ConstFloatSpan in, BatchShape shape) const {
  require_type(in.type(), options_.type, "the input");
  const std::size_t count = checked_product(shape.batch, shape.spatial, "the input");
  require_size(in, checked_product(count, channels_, "the input"), "the input");
  const auto* data = static_cast<const std::byte*>(in.data());
  if (options_.layout == ChannelLayout::channels_last || count == 0) return {data, count, 1};
  return {data, shape.batch, shape.spatial};
}

std::span<const std::byte> Normalizer::bytes_of(const ChannelView& in) const {
  return {in.data, in.values_per_channel() * channels_ * size_of(options_.type)};
}

std::span<std::byte> Normalizer::checked_output(const ChannelView& in, FloatSpan out) const {
  require_type(out.type(), options_.type, "the output");
  require_size(out, in.values_per_channel() * channels_, "the output");
  const std::span bytes(static_cast<std::byte*>(out.data()), bytes_of(in).size());
  if (bytes.data() != in.data)
    require_apart(bytes, bytes_of(in), "the input, but does not start with it");
  return bytes;
}

void Normalizer::apply(const ChannelView& in, const float* coefficients, std::byte* out,
                       Executor* executor) const {
  const std::size_t length = in.inner == 1 ? channels_ : in.inner;
  const std::size_t row_bytes = length * size_of(options_.type);
  const std::size_t rows = in.inner == 1 ? in.outer : in.outer * channels_;
  parallel_ranges(executor, rows, kValuesPerTask / length, [&](std::size_t row, std::size_t end) {
    if (in.inner == 1)
      return across_channels_(
          {in.data + row * row_bytes, out + row * row_bytes, end - row, length, coefficients});
    while (row < end) {
      const std::size_t channel = row % channels_;
      const std::size_t count = std::min(
          {end - row, channels_ - channel, ref::kCoefficientRun - channel % ref::kCoefficientRun});
      within_channel_({in.data + row * row_bytes, out + row * row_bytes, count, length,
                       coefficients + ref::coefficient_index(channel, ref::kPrescale)});
      row += count;
    }
  });
}

}  // namespace quantjit
