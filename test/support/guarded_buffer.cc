#include "support/guarded_buffer.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>
#include <vector>

#include "base/checks.h"
#include "ref/floats.h"

namespace quantjit::test {
namespace {

std::span<std::uint8_t> watched_pages;
volatile std::uintptr_t faulting_instruction = 0;

void protect(std::span<std::uint8_t> pages, int access) {
  mprotect(pages.data(), pages.size(), access);
}

void note_fault(int /*signal*/, siginfo_t* /*info*/, void* context) {
  const mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
#ifdef __x86_64__
  faulting_instruction = static_cast<std::uintptr_t>(registers.gregs[REG_RIP]);
#else
  faulting_instruction = registers.pc;
#endif
  protect(watched_pages, PROT_READ | PROT_WRITE);
}

}  // namespace

GuardedBuffer::GuardedBuffer(std::size_t bytes, Edge edge) : size_(bytes) {
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t inner = round_up(bytes, page);
  void* base = mmap(nullptr, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  mapping_.reset(static_cast<std::uint8_t*>(base),
                 [size = inner + 2 * page](void* address) { munmap(address, size); });
  pages_ = {mapping_.get() + page, inner};
  protect(pages_, PROT_READ | PROT_WRITE);
  data_ = pages_.data() + (edge == Edge::front ? 0 : inner - bytes);
  std::fill_n(data_, bytes, kCanary);
}

GuardedBuffer::GuardedBuffer(const void* data, std::size_t bytes, Edge edge)
    : GuardedBuffer(bytes, edge) {
  std::copy_n(static_cast<const std::uint8_t*>(data), bytes, data_);
  protect(pages_, PROT_READ);
}

bool GuardedBuffer::is_first_touched_by_generated_code(const std::function<void()>& body) const {
  struct sigaction handler {};
  struct sigaction before {};
  handler.sa_sigaction = note_fault;
  handler.sa_flags = static_cast<int>(SA_SIGINFO | SA_RESETHAND);
  watched_pages = pages_;
  faulting_instruction = 0;
  sigaction(SIGSEGV, &handler, &before);
  protect(pages_, PROT_NONE);
  body();
  sigaction(SIGSEGV, &before, nullptr);
  if (faulting_instruction == 0) throw std::runtime_error("nothing touched the buffer");
  Dl_info object;
  return dladdr(reinterpret_cast<void*>(faulting_instruction), &object) == 0;  // NOLINT(*-to-ptr)
}

GuardedBuffer guarded_floats(std::span<const float> values, FloatType type, Edge edge) {
  std::vector<std::uint8_t> bytes(values.size() * size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i)
    ref::store_float(bytes.data(), type, i, values[i]);
  return guarded_copy(bytes, edge);
}

GuardedBuffer guarded_indices(std::span<const std::int64_t> values, IndexType type, Edge edge) {
  if (type == IndexType::int64) return guarded_copy(values, edge);
  return guarded_copy(std::vector<std::int32_t>(values.begin(), values.end()), edge);
}

}  // namespace quantjit::test
