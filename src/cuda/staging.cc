#include "cuda/staging.h"

namespace quantjit::cuda {

// The bytes end where their allocation does, so a memory checker sees an access past their end, and
// buffers of odd sizes get odd alignments.
Staging::Copy& Staging::reserve(std::size_t bytes) {
  const std::size_t gap = (0 - bytes) % 256;
  const Memory memory = allocate(*gpu_, gap + bytes);
  return copies_.emplace_back(Copy{memory, memory.get() + gap, nullptr, bytes});
}

void* Staging::place(const void* data, std::size_t bytes, bool is_written) {
  if (gpu_ == nullptr) return const_cast<void*>(data);
  Copy& copy = reserve(bytes);
  copy_bytes(*gpu_, copy.on_gpu, data, bytes);
  if (is_written) copy.on_host = const_cast<void*>(data);
  return copy.on_gpu;
}

std::span<std::byte> Staging::scratch(std::size_t bytes) {
  if (gpu_ == nullptr) return {};
  return {static_cast<std::byte*>(reserve(bytes).on_gpu), bytes};
}

void Staging::finish() {
  for (const Copy& copy : copies_) {
    if (copy.on_host != nullptr) copy_bytes(*gpu_, copy.on_host, copy.on_gpu, copy.bytes);
  }
  copies_.clear();
}

}  // namespace quantjit::cuda
