#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace quantjit::jit {

/// False where a sandbox or security policy refuses executable memory. The answer can change while
/// the process runs, so each call asks the system.
bool may_map_code();

/// A function `uint64_t f(const Args*)` in private pages of its own. They are written first and
/// sealed afterwards, so they are never writable and executable at once, and a forked child's
/// copy is its own.
class Kernel {
 public:
  explicit Kernel(std::span<const std::uint8_t> code);
  ~Kernel();
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  // Clang's function sanitizer would look for its signature in front of the code.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  std::uint64_t
  operator()(const void* args) const {
    return reinterpret_cast<std::uint64_t (*)(const void*)>(address_)(args);
  }

  const void* address() const { return address_; }

 private:
  void* address_;
  std::size_t size_;
};

}  // namespace quantjit::jit
