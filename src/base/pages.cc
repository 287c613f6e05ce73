#include "base/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "base/checks.h"
#include "base/cpu_facts.h"
#include "base/system_files.h"

namespace quantjit {
namespace {

/// An allocation is rounded up to whole huge pages only if they are no larger than this.
constexpr std::size_t kMostWaste = std::size_t{2} << 20;

std::shared_ptr<std::uint8_t> allocate_small(std::size_t bytes) {
  constexpr std::align_val_t kAlignment{kCacheLine};
  auto* data = static_cast<std::uint8_t*>(operator new(bytes, kAlignment));
  std::memset(data, 0, bytes);
  return {data, [](std::uint8_t* memory) { operator delete(memory, kAlignment); }};
}

/// How many kilobytes of huge pages this line of smaps reports. Other lines give 0.
std::size_t huge_kilobytes(const std::string& line) {
  for (const std::string_view field : {"AnonHugePages:", "ShmemPmdMapped:", "FilePmdMapped:",
                                       "Shared_Hugetlb:", "Private_Hugetlb:"}) {
    if (line.starts_with(field)) return std::strtoull(line.c_str() + field.size(), nullptr, 10);
  }
  return 0;
}

}  // namespace

std::size_t huge_page_size() {
  static constinit std::atomic<std::size_t> known = 0;
  if (known == 0) {
    const std::size_t size =
        read_system_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
    const auto page = static_cast<std::size_t>(getpagesize());
    // A huge page stands for one page of page-table entries.
    known = size != 0 ? size : page / sizeof(std::uint64_t) * page;
  }
  return known;
}

std::shared_ptr<std::uint8_t> allocate_pages(std::size_t bytes) {
  if (bytes < kMostWaste) return allocate_small(bytes);
  const std::size_t huge_page = huge_page_size();
  const std::size_t used = round_up(bytes, std::min(huge_page, kMostWaste));
  // The slack is never touched, so it costs address space only. It also keeps neighbouring
  // allocations from merging into one mapping, which would blur their reports.
  const std::size_t mapped = used + huge_page;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) fail(StatusCode::out_of_memory, "cannot allocate ", bytes, " bytes");
  void* start = base;
  std::size_t space = mapped;
  std::align(huge_page, used, start, space);
  madvise(start, used, MADV_HUGEPAGE);
  return {static_cast<std::uint8_t*>(start), [base, mapped](void*) { munmap(base, mapped); }};
}

std::size_t bytes_on_huge_pages(std::span<const std::uint8_t> memory) {
  std::ifstream smaps("/proc/self/smaps");
  if (!smaps) fail(StatusCode::unsupported, "cannot read /proc/self/smaps");
  const ByteRange range(memory);
  std::size_t total = 0;
  std::size_t overlap = 0;  // Of `memory` with the mapping whose fields are being read.
  for (std::string line; std::getline(smaps, line);) {
    char* rest = nullptr;
    const std::uintptr_t begin =
        std::max<std::uintptr_t>(range.begin, std::strtoull(line.c_str(), &rest, 16));
    if (*rest == '-') {
      const auto end = std::min<std::uintptr_t>(range.end, std::strtoull(rest + 1, nullptr, 16));
      overlap = begin < end ? end - begin : 0;
    } else {
      total += std::min(overlap, huge_kilobytes(line) << 10);
    }
  }
  return std::min(total, memory.size());
}

}  // namespace quantjit
