// Arguments and results as NumPy arrays. Whatever cannot be used in place goes through
// quantjit._arrays.convert, which copies it or says what is wrong with it.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include <quantjit/device.h>
#include <quantjit/types.h>

#include "dlpack.h"

namespace quantjit::python {

namespace nb = nanobind;

/// The first three have the values of FloatType.
enum class Element {
  float32,
  float16,
  bfloat16,
  float64,
  int32,
  int64,
  int8,
  uint8,
  boolean,
  other
};

/// Which elements an argument may hold: any float type, float32 only, bool or uint8, or int32 or
/// int64. `ids` are indices that may also come as uint64, whose bits are then taken as int64.
enum class Role { floats, float32, mask, indices, ids };
/// Whether a matrix may have gaps between its rows, as a slice of a wider one does.
enum class Rows { adjacent, strided };

using Shape = std::vector<std::size_t>;
std::string shape_text(std::span<const std::size_t> shape);
/// `sizes` must be part of an array's shape. NumPy guarantees that their product does not overflow.
inline std::size_t product_of(std::span<const std::size_t> sizes) {
  return std::reduce(sizes.begin(), sizes.end(), std::size_t{1}, std::multiplies());
}

/// A NumPy array with aligned, native elements, which this keeps alive. A tensor on a GPU is
/// described by one too, whose elements are never read and which is never handed out.
class Array {
 public:
  /// An argument that was left out, which has no elements.
  Array() = default;

  /// Uses `value` in place if it can, and a converted copy otherwise. Messages call it `name`.
  static Array input(nb::handle value, Role role, const char* name, Rows rows = Rows::adjacent,
                     Consumer device = {});
  /// Like `input`, but these two also take None. The vector holds `size` values of fp32.
  static Array optional(nb::handle value, Role role, const char* name);
  static Array optional_vector(nb::handle value, std::size_t size, const char* name);
  /// Never copies, and fails instead.
  static Array in_place(nb::handle value, const char* name, Rows rows = Rows::adjacent,
                        Consumer device = {});
  /// The same, and it must be writable and of this shape and element. None gives a new array.
  static Array output(nb::handle value, std::span<const std::size_t> shape, Element element,
                      const char* name = "out", Rows rows = Rows::adjacent, Consumer device = {});
  /// A result that has just been made, and so needs no checks. It does not know its shape.
  static Array fresh(nb::handle tensor, void* data, std::size_t size, Element element);
  /// A read-only matrix of bytes in memory that `owner` keeps alive.
  static nb::object of_bytes(const std::uint8_t* data, std::size_t rows, std::size_t width,
                             std::size_t stride, nb::handle owner);

  const nb::object& object() const { return object_; }
  /// What the caller gave, or the new array.
  nb::object source() const { return source_ ? source_ : object_; }
  Element element() const { return element_; }
  std::span<const std::size_t> shape() const { return shape_; }
  void require_shape(std::span<const std::size_t> shape) const;
  void require_dimensions(std::size_t count, const char* meaning) const;
  /// In elements, for a matrix with gaps between its rows; otherwise 0.
  std::size_t row_stride() const { return row_stride_; }

  // Each view reaches from the first element to the last, and so includes any gaps between rows.
  template <class T>
  std::span<T> span() const {
    return {static_cast<T*>(data_), extent_};
  }
  FloatSpan floats() const { return {data_, extent_, static_cast<FloatType>(element_)}; }
  IndexSpan indices() const {
    return {data_, extent_, element_ == Element::int32 ? IndexType::int32 : IndexType::int64};
  }

 private:
  /// Fills in everything if `array` is a NumPy array that the kernels can address.
  bool adopt(nb::object array, Rows rows);

  nb::object object_;
  nb::object source_;
  const char* name_ = "";
  void* data_ = nullptr;
  std::span<const std::size_t> shape_;
  std::size_t extent_ = 0;
  std::size_t row_stride_ = 0;
  Element element_ = Element::other;
};

inline Element element_of(FloatType type) { return static_cast<Element>(type); }

/// A NumPy array that shares `value`'s memory, if `value` is an array or a DLPack tensor; otherwise
/// None.
nb::object borrow_as_numpy(nb::handle value, Consumer device = {});

using ByteSink = std::function<void(std::span<const std::uint8_t>)>;
/// A function that passes a NumPy array's elements to a sink in small pieces, in row-major order
/// and cast to `element`. It keeps the array alive, and needs no GIL.
std::function<void(const ByteSink&)> element_stream(nb::handle array, Element element);

void import_numpy();

}  // namespace quantjit::python
