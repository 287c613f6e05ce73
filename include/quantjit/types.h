// Element types, and the non-owning views through which operators take their data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include <quantjit/export.h>

namespace quantjit {

enum class FloatType { float32, float16, bfloat16 };
enum class IndexType { int32, int64 };

constexpr std::size_t size_of(FloatType type) { return type == FloatType::float32 ? 4 : 2; }
constexpr std::size_t size_of(IndexType type) { return type == IndexType::int32 ? 4 : 8; }

struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

/// Conversions to 16 bits round to nearest even; those back are exact.
QUANTJIT_API Float16 to_float16(float value);
QUANTJIT_API BFloat16 to_bfloat16(float value);
QUANTJIT_API float to_float(Float16 value);
QUANTJIT_API float to_float(BFloat16 value);

/// What becomes of a result beyond fp16's range.
enum class Overflow { infinity, saturate };

/// How an operator stores its fp32 results.
struct OutputFormat {
  FloatType type = FloatType::float32;
  /// fp16 only: results are multiplied by 2^scale_log2 before they are rounded. -60 to 60.
  int scale_log2 = 0;
  /// fp16 only. `saturate` turns anything larger, infinity too, into +-65504. NaN stays NaN.
  Overflow overflow = Overflow::infinity;
};

/// A clamp that an operator applies to its results. It passes NaN on. The default does nothing.
struct Activation {
  float min = -std::numeric_limits<float>::infinity();
  float max = std::numeric_limits<float>::infinity();

  static constexpr Activation relu() { return {.min = 0}; }
};

namespace detail {

constexpr FloatType type_of(const float* /*data*/) { return FloatType::float32; }
constexpr FloatType type_of(const Float16* /*data*/) { return FloatType::float16; }
constexpr FloatType type_of(const BFloat16* /*data*/) { return FloatType::bfloat16; }
constexpr IndexType type_of(const std::int32_t* /*data*/) { return IndexType::int32; }
constexpr IndexType type_of(const std::int64_t* /*data*/) { return IndexType::int64; }

template <class Range, class Void, class Type>
concept RangeOf = std::is_convertible_v<decltype(std::data(std::declval<Range&>())), Void*> &&
    std::is_same_v<decltype(type_of(std::data(std::declval<Range&>()))), Type>;

/// A span whose element type is known at run time.
template <class Void, class Type>
class TypedSpan {
 public:
  TypedSpan() = default;
  /// `size` counts elements.
  TypedSpan(Void* data, std::size_t size, Type type) : data_(data), size_(size), type_(type) {}

  /// From a vector, an array or a std::span.
  template <RangeOf<Void, Type> Range>
  TypedSpan(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload): constrained
      : TypedSpan(std::data(range), std::size(range), type_of(std::data(range))) {}

  operator TypedSpan<const Void, Type>() const requires(!std::is_const_v<Void>) {
    return {data_, size_, type_};
  }

  Void* data() const { return data_; }
  std::size_t size() const { return size_; }
  std::size_t size_bytes() const { return size_ * size_of(type_); }
  bool empty() const { return size_ == 0; }
  Type type() const { return type_; }

 private:
  Void* data_ = nullptr;
  std::size_t size_ = 0;
  Type type_{};
};

}  // namespace detail

/// Views of `float`, `Float16` or `BFloat16` elements.
using FloatSpan = detail::TypedSpan<void, FloatType>;
using ConstFloatSpan = detail::TypedSpan<const void, FloatType>;
/// A view of `int32_t` or `int64_t` elements.
using IndexSpan = detail::TypedSpan<const void, IndexType>;

}  // namespace quantjit
