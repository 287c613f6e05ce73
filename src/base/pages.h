// Memory for large, long-lived data such as tables and packed weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace quantjit {

/// 2 MB with base pages of 4 KB, but 32 or 512 MB with those of 16 or 64 KB.
std::size_t huge_page_size();

/// Zeroed memory, aligned to a cache line at least. From the size of one huge page up, it is
/// aligned to huge pages and asks for them; the kernel may refuse.
std::shared_ptr<std::uint8_t> allocate_pages(std::size_t bytes);

/// Reads in `part` of a mapped file, onto huge pages of the page cache where the system allows.
void make_resident(std::span<const std::uint8_t> part, std::span<const std::uint8_t> mapping);
/// Whether a page fault in this part of a mapped file also reads the pages around it.
void set_read_ahead(std::span<const std::uint8_t> part, bool is_on);
/// Keeps pages of a mapped file from counting as this process's. They stay in the page cache.
void release_mapped(std::span<const std::uint8_t> part);

/// How many of these bytes lie on huge pages. /proc/self/smaps counts them for whole mappings, so a
/// part of one gets its share.
std::size_t bytes_on_huge_pages(std::span<const std::uint8_t> memory);
/// Fails where the system hides the answer.
std::size_t bytes_in_memory(std::span<const std::uint8_t> memory);

}  // namespace quantjit
