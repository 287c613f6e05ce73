#include "jit/code_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/checks.h"

namespace quantjit::jit {
namespace {

constinit std::atomic<bool> has_met_refusal = false;

/// Returns 0 or the error number.
int seal(void* address, std::size_t size) {
  if (mprotect(address, size, PROT_READ | PROT_EXEC) == 0) return 0;
  if (errno != ENOMEM) has_met_refusal = true;
  return errno;
}

}  // namespace

bool was_code_refused() { return has_met_refusal; }

bool may_map_code() {
  // A lack of memory is no refusal: it is reported when a kernel is made.
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return true;
  const int error = seal(page, 1);
  munmap(page, 1);
  return error == 0 || error == ENOMEM;
}

std::shared_ptr<char> CodeArena::take(std::size_t bytes) {
  constexpr std::size_t kLargestReservation = std::size_t{2} << 20;
  bytes = round_up(bytes, static_cast<std::size_t>(getpagesize()));
  if (bytes > left_) {
    const std::size_t size = std::max(bytes, std::min(taken_, kLargestReservation));
    void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) fail(StatusCode::out_of_memory, "cannot map memory for a kernel");
    next_.reset(static_cast<char*>(start), [size](char* whole) { munmap(whole, size); });
    left_ = size;
  }
  left_ -= bytes;
  taken_ += bytes;
  return std::exchange(next_, {next_, next_.get() + bytes});
}

Kernel::Kernel(std::span<const std::uint8_t> code, CodeArena& arena)
    : pages_(arena.take(code.size())), size_(code.size()) {
  char* begin = pages_.get();
  if (mprotect(begin, size_, PROT_READ | PROT_WRITE) != 0)
    fail(StatusCode::out_of_memory, "cannot map memory for a kernel");
  std::memcpy(begin, code.data(), size_);
  __builtin___clear_cache(begin, begin + size_);
  if (const int error = seal(begin, size_); error != 0) {
    madvise(begin, size_, MADV_DONTNEED);
    fail(error == ENOMEM ? StatusCode::out_of_memory : StatusCode::unsupported,
         "cannot make a kernel executable: errno ", error);
  }
}

Kernel::~Kernel() { madvise(pages_.get(), size_, MADV_DONTNEED); }

}  // namespace quantjit::jit
