// Size arithmetic and the buffer checks that all operators share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <quantjit/types.h>

#include "base/error.h"
#include "base/validate.h"

namespace quantjit {

template <class T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// No address space is larger. Sizes below it can be scaled to bytes and added without overflow.
constexpr std::size_t kMaxSize = std::size_t{1} << 57;

inline std::size_t checked_product(std::size_t a, std::size_t b, const char* what) {
  std::size_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product) && product <= kMaxSize, what,
          " is too large: ", a, " x ", b);
  return product;
}

/// How many elements a strided matrix spans, from its first to its last.
inline std::size_t matrix_extent(std::size_t rows, std::size_t width, std::size_t stride,
                                 const char* what) {
  require(stride >= width, what, " has a stride of ", stride, ", less than its row size of ",
          width);
  return rows == 0 ? 0 : checked_product(rows - 1, stride, what) + width;
}

/// Checks that `span` is real memory with room for `needed` elements.
template <class Span>
void require_size(const Span& span, std::size_t needed, const char* what) {
  require(span.size() >= needed, what, " is too short: it holds ", span.size(), " elements and ",
          needed, " are needed");
  require(span.data() != nullptr || span.empty(), what, " is null");
  require(span.size() <= kMaxSize, what, " is too large: ", span.size(), " elements");
}

template <class Span>
void require_valid(const Span& span, const char* what) {
  require_size(span, 0, what);
}

template <class Span>
void require_exact_size(const Span& span, std::size_t size, const char* what) {
  require(span.size() == size, what, " holds ", span.size(), " elements, but the shape has ", size);
  require_valid(span, what);
}

struct ByteRange {
  ByteRange(const void* data, std::size_t bytes)
      : begin(reinterpret_cast<std::uintptr_t>(data)), end(begin + bytes) {}
  template <class Span>
  ByteRange(const Span& span) : ByteRange(span.data(), span.size_bytes()) {}

  bool overlaps(ByteRange other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }

  std::uintptr_t begin;
  std::uintptr_t end;
};

/// Inputs are never written, so an output may not share memory with one.
inline void require_apart(ByteRange output, ByteRange input, const char* what) {
  require(!output.overlaps(input), "the output overlaps ", what);
}

/// A caller who gives a stream has most likely given a GPU's memory too, which the CPU cannot read.
inline void require_stream_suits(Device device, CudaStream stream) {
  require(stream == nullptr || !device.is_cpu(),
          "a stream was given, but the plan runs on the CPU");
}

inline void require_type(FloatType given, FloatType planned, const char* what) {
  if (given != planned) [[unlikely]] {
    fail(StatusCode::invalid_argument, what, " is ", spelling(given), ", but the plan is for ",
         spelling(planned));
  }
}

inline void require_finite(std::span<const float> values, const char* what) {
  for (std::size_t i = 0; i < values.size(); ++i)
    require(std::isfinite(values[i]), what, " element ", i, " is ", values[i]);
}

/// An optional vector of one finite value per output.
inline void require_empty_or_finite(std::span<const float> values, std::size_t size,
                                    const char* what) {
  if (!values.empty()) require_exact_size(values, size, what);
  require_finite(values, what);
}

/// One finite value per output: zeros if `bias` is empty.
inline std::vector<float> checked_bias(std::span<const float> bias, std::size_t outputs) {
  require_empty_or_finite(bias, outputs, "bias");
  return bias.empty() ? std::vector<float>(outputs) : std::vector<float>(bias.begin(), bias.end());
}

}  // namespace quantjit
