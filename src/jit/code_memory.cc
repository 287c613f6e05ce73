#include "jit/code_memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace quantjit::jit {
namespace {

void* map_writable(std::size_t size) {
  return mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/// Returns 0 or the error number.
int seal(void* address, std::size_t size) {
  return mprotect(address, size, PROT_READ | PROT_EXEC) == 0 ? 0 : errno;
}

}  // namespace

bool may_map_code() {
  // A lack of memory is no refusal: it is reported when a kernel is made.
  void* page = map_writable(1);
  if (page == MAP_FAILED) return true;
  const int error = seal(page, 1);
  munmap(page, 1);
  return error == 0 || error == ENOMEM;
}

Kernel::Kernel(std::span<const std::uint8_t> code)
    : address_(map_writable(code.size())), size_(code.size()) {
  if (address_ == MAP_FAILED) fail(StatusCode::out_of_memory, "cannot map memory for a kernel");
  std::memcpy(address_, code.data(), size_);
  auto* begin = static_cast<char*>(address_);
  __builtin___clear_cache(begin, begin + size_);
  if (const int error = seal(address_, size_); error != 0) {
    munmap(address_, size_);
    fail(error == ENOMEM ? StatusCode::out_of_memory : StatusCode::unsupported,
         "cannot make a kernel executable: errno ", error);
  }
}

Kernel::~Kernel() { munmap(address_, size_); }

}  // namespace quantjit::jit
