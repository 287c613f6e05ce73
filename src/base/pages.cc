#include "base/pages.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <utility>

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

// Older headers lack these two, which came with Linux 5.14 and 6.1.
constexpr int kPopulateRead = 22;
constexpr int kCollapse = 25;

std::size_t page_size() { return static_cast<std::size_t>(getpagesize()); }

void* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): for system calls
}

/// Returns 0 or the error.
int advise(std::uintptr_t begin, std::uintptr_t end, int advice) {
  return madvise(pointer_to(begin), end - begin, advice) == 0 ? 0 : errno;
}

void read_in(std::uintptr_t begin, std::uintptr_t end) {
  const int error = advise(begin, end, kPopulateRead);
  if (error == ENOMEM) fail(StatusCode::out_of_memory, "no memory to keep the table resident");
  if (error == EFAULT || error == EHWPOISON)
    throw Failure{{StatusCode::io_error, "the table cannot be read; has its file shrunk?", EIO}};
  for (std::uintptr_t page = begin; error != 0 && page < end; page += page_size())
    *static_cast<const volatile char*>(pointer_to(page));
}

/// What was in the page cache before stays on small pages unless it is collapsed. That fails for a
/// moment while another process reads or collapses the same pages.
void collapse(std::uintptr_t begin, std::uintptr_t end) {
  constexpr int kAttempts = 4;
  const std::size_t size = huge_page_size();
  for (std::uintptr_t page = round_up(begin, size); page + size <= end; page += size) {
    for (int attempt = 1; advise(page, page + size, kCollapse) == EAGAIN && attempt < kAttempts;
         ++attempt)
      sched_yield();
  }
}

/// To a user who neither owns a mapped file nor may write it, mincore says that all of it is
/// cached.
bool is_cache_hidden(std::uintptr_t address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* rest = nullptr;
    const std::uintptr_t begin = std::strtoull(line.c_str(), &rest, 16);
    if (address < begin || address >= std::strtoull(rest + 1, nullptr, 16)) continue;
    const std::size_t slash = line.find('/');
    if (slash == std::string::npos || geteuid() == 0) return false;
    struct stat file {};
    const bool is_own = stat(&line[slash], &file) == 0 && file.st_uid == geteuid();
    return !is_own && faccessat(AT_FDCWD, &line[slash], W_OK, AT_EACCESS) != 0;
  }
  return false;
}

/// Whether this process's own page table has all these pages, which proves that they are in memory.
bool is_all_mapped_in(const ByteRange& range) {
  std::ifstream entries("/proc/self/pagemap", std::ios::binary);
  entries.seekg(static_cast<std::streamoff>(range.begin / page_size() * sizeof(std::uint64_t)));
  for (std::uintptr_t page = range.begin / page_size(); page * page_size() < range.end; ++page) {
    std::uint64_t entry = 0;
    entries.read(reinterpret_cast<char*>(&entry), sizeof(entry));
    if (entry >> 63 == 0) return false;
  }
  return true;
}

}  // namespace

std::size_t huge_page_size() {
  static constinit std::atomic<std::size_t> known = 0;
  if (known == 0) {
    const std::size_t size =
        read_system_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
    const std::size_t page = page_size();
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

// The huge pages at both ends are taken whole, so that small tables get them too.
void make_resident(std::span<const std::uint8_t> part, std::span<const std::uint8_t> mapping) {
  if (part.empty()) return;
  const std::size_t size = huge_page_size();
  const std::uintptr_t begin =
      std::max(ByteRange(part).begin / size * size, ByteRange(mapping).begin);
  const std::uintptr_t end = std::min(round_up(ByteRange(part).end, size), ByteRange(mapping).end);
  advise(begin, end, MADV_HUGEPAGE);
  // Reading forwards would continue the read-ahead that the header started, on small pages.
  for (std::uintptr_t stop = end; stop > begin;) {
    const std::uintptr_t start = std::max((stop - 1) / size * size, begin);
    read_in(start, std::exchange(stop, start));
  }
  collapse(begin, end);
  read_in(begin, end);  // A collapse that fails may leave its pages unmapped.
}

void set_read_ahead(std::span<const std::uint8_t> part, bool is_on) {
  const ByteRange range(part);
  const int advice = is_on ? MADV_NORMAL : MADV_RANDOM;
  if (!part.empty()) advise(range.begin / page_size() * page_size(), range.end, advice);
}

void release_mapped(std::span<const std::uint8_t> part) {
  const ByteRange range(part);
  if (!part.empty()) advise(range.begin / page_size() * page_size(), range.end, MADV_DONTNEED);
}

std::size_t bytes_on_huge_pages(std::span<const std::uint8_t> memory) {
  std::ifstream smaps("/proc/self/smaps");
  if (!smaps) fail(StatusCode::unsupported, "cannot read /proc/self/smaps");
  const ByteRange range(memory);
  double total = 0;
  double share = 0;  // How much of the mapping whose fields are being read is in `memory`.
  for (std::string line; std::getline(smaps, line);) {
    char* rest = nullptr;
    const std::uintptr_t first = std::strtoull(line.c_str(), &rest, 16);
    if (*rest == '-') {
      const std::uintptr_t last = std::strtoull(rest + 1, nullptr, 16);
      const std::uintptr_t begin = std::max(first, range.begin);
      const std::uintptr_t end = std::min(last, range.end);
      share =
          begin < end ? static_cast<double>(end - begin) / static_cast<double>(last - first) : 0;
    } else {
      total += share * static_cast<double>(huge_kilobytes(line) << 10);
    }
  }
  return std::min(static_cast<std::size_t>(std::round(total)), memory.size());
}

std::size_t bytes_in_memory(std::span<const std::uint8_t> memory) {
  const ByteRange range(memory);
  const std::size_t page = page_size();
  std::array<unsigned char, 4096> states{};
  std::size_t total = 0;
  for (std::uintptr_t at = range.begin / page * page; !memory.empty() && at < range.end;) {
    const std::size_t pages = std::min(states.size(), ceil_div(range.end - at, page));
    if (mincore(pointer_to(at), pages * page, states.data()) != 0)
      fail(StatusCode::unsupported, "the system does not tell which pages are in memory");
    for (std::size_t i = 0; i < pages; ++i, at += page) {
      if ((states[i] & 1) != 0) total += std::min(at + page, range.end) - std::max(at, range.begin);
    }
  }
  if (total != 0 && total == memory.size() && is_cache_hidden(range.begin) &&
      !is_all_mapped_in(range)) {
    fail(StatusCode::unsupported,
         "the system tells which pages of a file are in memory only to a user who may write it");
  }
  return total;
}

}  // namespace quantjit
