#include "ref/batch_norm.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ref/floats.h"

namespace quantjit {

void Moments::merge(const Moments& other) {
  if (other.count == 0) return;
  if (count == 0) {
    *this = other;
    return;
  }
  const double share = static_cast<double>(other.count) / static_cast<double>(count + other.count);
  const double step = other.mean - mean;
  mean += step * share;
  squared_deviations += other.squared_deviations + step * step * static_cast<double>(count) * share;
  count += other.count;
}

namespace ref {

void add_deviations(const DeviationShape& shape, const DeviationArgs& args) {
  for (std::size_t row = 0; row < args.rows; ++row) {
    for (std::size_t i = 0; i < shape.columns; ++i) {
      const double deviation =
          load_float(args.in, shape.type, row * shape.row_stride + i) - args.shifts[i];
      args.sums[i] += deviation;
      args.squares[i] = std::fma(deviation, deviation, args.squares[i]);
    }
  }
}

Moments moments_from_sums(std::uint64_t count, double shift, double sum, double squares) {
  const double offset = sum / static_cast<double>(count);
  return {count, shift + offset, std::max(squares - sum * offset, 0.0)};
}

void set_coefficients(float* coefficients, std::size_t channel, double mean,
                      double inverse_deviation, double weight, double bias) {
  const double scale = inverse_deviation * weight;
  double prescale = 1;
  if (std::abs(scale) < 0x1p-100) {
    prescale = 0x1p-64;
  } else if (std::abs(mean) > 0x1p100) {
    prescale = 0x1p-32;
  } else if (std::abs(scale) > 0x1p100 && std::abs(mean) < 0x1p60) {
    prescale = 0x1p64;
  }
  const auto offset = static_cast<float>(-mean * prescale);
  const double rest_of_mean = mean + offset / prescale;
  coefficients[coefficient_index(channel, kPrescale)] = static_cast<float>(prescale);
  coefficients[coefficient_index(channel, kOffset)] = offset;
  // An infinite scale would turn a constant channel into NaN.
  constexpr double kLargest = std::numeric_limits<float>::max();
  coefficients[coefficient_index(channel, kScale)] =
      static_cast<float>(std::clamp(scale / prescale, -kLargest, kLargest));
  coefficients[coefficient_index(channel, kBias)] = static_cast<float>(bias - rest_of_mean * scale);
}

void normalize(const NormalizeShape& shape, const NormalizeArgs& args) {
  const std::size_t length = shape.channels != 0 ? shape.channels : args.length;
  for (std::size_t row = 0; row < args.rows; ++row) {
    for (std::size_t i = 0; i < length; ++i) {
      const auto get = [&](Coefficient kind) {
        return args.coefficients[coefficient_index(shape.channels != 0 ? i : row, kind)];
      };
      const float centred =
          std::fma(load_float(args.in, shape.type, row * length + i), get(kPrescale), get(kOffset));
      store_float(args.out, shape.type, row * length + i,
                  activate(std::fma(centred, get(kScale), get(kBias)), shape.activation));
    }
  }
}

}  // namespace ref
}  // namespace quantjit
