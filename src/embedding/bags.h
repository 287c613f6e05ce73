// How a request's offsets divide its indices into bags. The offsets are not trusted.
#pragma once

#include <cstddef>
#include <cstdint>

#include <quantjit/embedding.h>

#include "embedding/kernel/lookup_spec.h"
#include "ref/floats.h"

namespace quantjit {

/// Where a bag starts: its number, and the position of its first index.
struct Boundary {
  std::size_t bag;
  std::uint64_t position;
};

class Bags {
 public:
  /// `lookups` must outlive this. With `starts_and_end` it must have an offset. Without pooling
  /// each index is a bag.
  Bags(const Lookups& lookups, Pooling mode, OffsetFormat format)
      : offsets_(lookups.offsets),
        index_count_(lookups.indices.size()),
        pooled_(mode != Pooling::none),
        lengths_(format == OffsetFormat::lengths),
        count_(!pooled_ ? index_count_
                        : offsets_.size() - (format == OffsetFormat::starts_and_end ? 1 : 0)) {}

  std::size_t count() const { return count_; }
  std::uint64_t index_count() const { return index_count_; }
  bool pooled() const { return pooled_; }
  bool are_lengths() const { return lengths_; }

  std::int64_t offset(std::size_t i) const {
    return ref::load_index(offsets_.data(), offsets_.type(), i);
  }

  /// Where the offsets say that the first bag starts.
  Boundary first() const {
    const bool is_stated = pooled_ && !lengths_ && !offsets_.empty();
    return {0, is_stated ? static_cast<std::uint64_t>(offset(0)) : 0};
  }

  /// Where `bag` starts. It is not before `from`. The position is unchecked; see `are_in_order`.
  Boundary advance(Boundary from, std::size_t bag) const {
    if (!pooled_) return {bag, bag};
    if (!lengths_) {
      return {bag, bag < offsets_.size() ? static_cast<std::uint64_t>(offset(bag)) : index_count_};
    }
    return {bag, from.position + (offsets_.type() == IndexType::int32
                                      ? sum_lengths<std::int32_t>(from.bag, bag)
                                      : sum_lengths<std::int64_t>(from.bag, bag))};
  }

  bool are_in_order(Boundary from, Boundary to) const {
    return from.position <= to.position && to.position <= index_count_;
  }

  /// Points `args` at the one or more bags between two boundaries.
  void select(Boundary from, Boundary to, LookupArgs& args) const {
    args.begin = from.position;
    args.end = to.position;
    if (!pooled_) return;
    args.bound_size = size_of(offsets_.type());
    args.bounds = static_cast<const char*>(offsets_.data()) +
                  (from.bag + (lengths_ ? 0 : 1)) * args.bound_size;
    args.bounds_bytes = (to.bag - from.bag - 1) * args.bound_size;
  }

 private:
  // A sum that wraps may look right, but the kernel checks each length again.
  template <class Length>
  std::uint64_t sum_lengths(std::size_t begin, std::size_t end) const {
    std::uint64_t sum = 0;
    for (std::size_t i = begin; i < end; ++i) {
      sum += static_cast<std::uint64_t>(ref::load<Length>(offsets_.data(), i));
    }
    return sum;
  }

  const IndexSpan& offsets_;
  std::uint64_t index_count_;
  bool pooled_;
  bool lengths_;
  std::size_t count_;
};

}  // namespace quantjit
