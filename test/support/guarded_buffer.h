// Sanitizers do not see generated code. So each test buffer lies against a guard page, on which an
// access past its end faults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include <quantjit/types.h>

namespace quantjit::test {

/// Which end of the buffer touches its guard page.
enum class Edge { front, back };

class GuardedBuffer {
 public:
  static constexpr std::uint8_t kCanary = 0x5a;

  /// Writable, and filled with the canary.
  GuardedBuffer(std::size_t bytes, Edge edge);
  /// A read-only copy.
  GuardedBuffer(const void* data, std::size_t bytes, Edge edge);

  template <class T = std::uint8_t>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data_), size_ / sizeof(T)};
  }
  FloatSpan floats(FloatType type) const { return {data_, size_ / size_of(type), type}; }
  IndexSpan indices(IndexType type) const { return {data_, size_ / size_of(type), type}; }

  /// Whether the first instruction in `body` to touch this buffer lies outside every loaded
  /// object, which is to say in generated code.
  bool is_first_touched_by_generated_code(const std::function<void()>& body) const;

 private:
  std::shared_ptr<std::uint8_t> mapping_;
  std::span<std::uint8_t> pages_;  ///< Between the guards.
  std::uint8_t* data_;
  std::size_t size_;
};

template <class Range>
GuardedBuffer guarded_copy(const Range& values, Edge edge) {
  return {values.data(), values.size() * sizeof(values[0]), edge};
}

/// Read-only copies in the given type.
GuardedBuffer guarded_floats(std::span<const float> values, FloatType type, Edge edge);
GuardedBuffer guarded_indices(std::span<const std::int64_t> values, IndexType type, Edge edge);

}  // namespace quantjit::test
