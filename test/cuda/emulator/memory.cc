#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "emulator.h"

namespace quantjit::emulator {
namespace {

struct Mapping {
  Allocation allocation;
  char* pages;  ///< A guard page lies on either side of these.
  std::size_t length;
};
auto& mappings = *new std::map<std::uintptr_t, Mapping>;

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

void protect_device_memory(int access) {
  for (const auto& [start, mapping] : mappings) {
    if (mapping.allocation.gpu) mprotect(mapping.pages, mapping.length, access);
  }
}

}  // namespace

void* allocate(std::size_t size, std::optional<int> gpu) {
  const std::size_t page = page_size();
  const std::size_t length = (size + page - 1) / page * page;
  void* guarded = mmap(nullptr, length + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (guarded == MAP_FAILED) return nullptr;
  char* pages = static_cast<char*>(guarded) + page;
  mprotect(pages, length, PROT_READ | PROT_WRITE);
  std::memset(pages, 0xff, length);
  if (gpu) mprotect(pages, length, PROT_NONE);
  char* address = pages + length - (size + 255) / 256 * 256;
  const auto start = reinterpret_cast<std::uintptr_t>(address);
  mappings[start] = {{start, size, gpu}, pages, length};
  return address;
}

void release(void* address) {
  const auto found = mappings.find(reinterpret_cast<std::uintptr_t>(address));
  if (found == mappings.end()) die("memory is freed that was not allocated");
  munmap(found->second.pages - page_size(), found->second.length + 2 * page_size());
  mappings.erase(found);
}

std::optional<Allocation> find_allocation(const void* address) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  const auto after = mappings.upper_bound(number);
  if (after == mappings.begin()) return {};
  const Allocation& allocation = std::prev(after)->second.allocation;
  return number < allocation.start + allocation.size ? std::optional(allocation) : std::nullopt;
}

DeviceAccess::DeviceAccess() { protect_device_memory(PROT_READ | PROT_WRITE); }
DeviceAccess::~DeviceAccess() { protect_device_memory(PROT_NONE); }

}  // namespace quantjit::emulator
