#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace quantjit::jit {

/// False where a sandbox or security policy refuses executable memory. The answer can change while
/// the process runs, so each call asks the system.
bool may_map_code();
/// Whether a kernel or that question has ever met a refusal. It makes no system call.
bool was_code_refused();

/// Hands out pages for code, in order, from reservations. A freed page gives back its memory
/// but stays mapped until its whole reservation is unused. Holes would each cost one of the 65,530
/// mappings that Linux allows a process. Only one thread may use an arena at a time.
class CodeArena {
 public:
  /// Inaccessible pages, which keep their reservation alive.
  std::shared_ptr<char> take(std::size_t bytes);

 private:
  std::shared_ptr<char> next_;
  std::size_t left_ = 0;
  std::size_t taken_ = 0;  ///< Reservations grow with this, so a few kernels take little room.
};

/// A function `uint64_t f(const Args*)` in private pages of its own. They are written first and
/// sealed afterwards, so they are never writable and executable at once, and a forked child's
/// copy is its own.
class Kernel {
 public:
  Kernel(std::span<const std::uint8_t> code, CodeArena& arena);
  ~Kernel();
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  // Clang's function sanitizer would look for its signature in front of the code.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  std::uint64_t
  operator()(const void* args) const {
    return reinterpret_cast<std::uint64_t (*)(const void*)>(pages_.get())(args);
  }

  const void* address() const { return pages_.get(); }

 private:
  std::shared_ptr<char> pages_;
  std::size_t size_;
};

}  // namespace quantjit::jit
