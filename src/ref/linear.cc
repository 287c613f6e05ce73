#include "ref/linear.h"

#include <cmath>
#include <limits>

namespace quantjit::ref {
namespace {

/// A value is about `scale * (code - zero_point)`.
struct GroupTerms {
  float scale;
  std::int32_t zero_point;
};

/// The range of a group's values times `factor`, stretched to include zero.
std::pair<float, float> group_range(SourceRow in, std::size_t begin, std::size_t end,
                                    float factor) {
  float low = 0;
  float high = 0;
  for (std::size_t k = begin; k < end; ++k) {
    low = std::min(low, in[k] * factor);
    high = std::max(high, in[k] * factor);
  }
  return {low, high};
}

/// What the row is multiplied by before it is quantized, or NaN if any value is not finite.
float rescale_factor(SourceRow in, std::size_t group) {
  for (std::size_t k = 0; k < in.size; ++k) {
    if (!std::isfinite(in[k])) return std::numeric_limits<float>::quiet_NaN();
  }
  float widest = 0;
  for (std::size_t begin = 0; begin < in.size; begin += group) {
    const auto [low, high] = group_range(in, begin, std::min(begin + group, in.size), 1);
    widest = std::max(widest, high - low);
  }
  if (widest >= kOrdinaryRange) return 1 / kRescale;
  return widest != 0 && widest < 1 / kOrdinaryRange ? kRescale : 1;
}

class QuantizedRow {
 public:
  QuantizedRow(SourceRow in, const QuantizedMatrix& weights, float factor, std::byte* scratch)
      : codes_(scratch), terms_(scratch + in.size), group_(weights.grouping.activation_span()) {
    const auto top = static_cast<float>(weights.top_activation);
    for (std::size_t begin = 0; begin < in.size; begin += group_) {
      const std::size_t end = std::min(begin + group_, in.size);
      const auto [low, high] = group_range(in, begin, end, factor);
      const float range = std::max(high - low, kLeastRange);
      const float inverse = top / range;
      const float zero_point = std::nearbyint(-low * inverse);
      store(terms_, begin / group_, GroupTerms{range / top, static_cast<std::int32_t>(zero_point)});
      for (std::size_t k = begin; k < end; ++k) {
        const float code = std::nearbyint(std::fma(in[k] * factor, inverse, zero_point));
        store(codes_, k, static_cast<std::uint8_t>(std::clamp(code, 0.0F, top)));
      }
    }
  }

  std::int32_t code(std::size_t k) const { return load<std::uint8_t>(codes_, k); }
  GroupTerms terms_at(std::size_t k) const { return load<GroupTerms>(terms_, k / group_); }

 private:
  std::byte* codes_;
  std::byte* terms_;
  std::size_t group_;
};

float dot(const QuantizedRow& row, const QuantizedMatrix& weights, std::size_t output) {
  const Grouping& grouping = weights.grouping;
  const std::int8_t* codes = &weights.codes[output * grouping.inputs];
  float sum = -0.0F;
  for (std::size_t begin = 0; begin < grouping.inputs; begin += grouping.segment()) {
    const GroupTerms terms = row.terms_at(begin);
    const std::size_t group = output * grouping.weight_groups() + begin / grouping.weight_span();
    const std::int32_t zero_point = weights.zero_points.empty() ? 0 : weights.zero_points[group];
    const std::size_t end = std::min(begin + grouping.segment(), grouping.inputs);
    std::int32_t exact = 0;
    for (std::size_t k = begin; k < end; ++k) {
      exact += (row.code(k) - terms.zero_point) * (codes[k] - zero_point);
    }
    const auto product = static_cast<float>(exact);
    sum = grouping.weight_group != 0 ? std::fma(product * terms.scale, weights.scales[group], sum)
                                     : std::fma(product, terms.scale, sum);
  }
  return grouping.weight_group != 0 ? sum : sum * weights.scales[output];
}

void finish(float sum, float factor, float bias, const Epilogue& epilogue, void* out,
            std::size_t i) {
  store_output(out, epilogue.output, i, activate(std::fma(sum, factor, bias), epilogue.activation));
}

}  // namespace

std::size_t quantized_row_size(const Grouping& grouping) {
  return grouping.inputs + grouping.segments() * sizeof(GroupTerms);
}

void quantized_linear_row(SourceRow in, const QuantizedMatrix& weights, std::span<const float> bias,
                          const Epilogue& epilogue, std::byte* scratch, void* out) {
  const float rescale = rescale_factor(in, weights.grouping.activation_span());
  if (std::isnan(rescale)) {
    for (std::size_t i = 0; i < bias.size(); ++i) store_output(out, epilogue.output, i, rescale);
    return;
  }
  const QuantizedRow row(in, weights, rescale, scratch);
  for (std::size_t i = 0; i < bias.size(); ++i) {
    finish(dot(row, weights, i), epilogue.input_factor / rescale, bias[i], epilogue, out, i);
  }
}

void float_linear_row(SourceRow in, std::span<const float> weights, std::span<const float> bias,
                      const Epilogue& epilogue, void* out) {
  for (std::size_t i = 0; i < bias.size(); ++i) {
    float sum = 0;
    for (std::size_t k = 0; k < in.size; ++k) sum = std::fma(in[k], weights[i * in.size + k], sum);
    finish(sum, epilogue.input_factor, bias[i], epilogue, out, i);
  }
}

void cross_row(const float* x0, const float* x, std::size_t count, void* y) {
  for (std::size_t i = 0; i < count; ++i)
    store(y, i, load<float>(x0, i) * load<float>(y, i) + load<float>(x, i));
}

}  // namespace quantjit::ref
