// Finds the rows of a request's keys while a kernel pools them.
//
// A key takes two trips to memory, for its bucket and for its row, and the second depends on the
// first. So each key passes three stages, and the stages work on different keys:
//
//     position + 2 * kGap    hash the key, and prefetch its bucket
//     position + kGap        pick the likely slot from the bucket, and prefetch that row
//     position               check the key that lies beside the row
#pragma once

#include <array>

#include "embedding/bag_desc.h"
#include "embedding/kernel/lookup_spec.h"
#include "rows/keyed/keyed_rows.h"

namespace quantjit {

/// How a plan's options apply to keys.
struct KeyRules {
  explicit KeyRules(const BagDesc& desc);

  std::optional<std::int64_t> padding;
  bool prunes_minus_one;
  std::int64_t unknown;  ///< What stands for an unknown key if the table has no default row.
};

/// It serves one call of a kernel, and holds the table's writer back while it lives.
class KeyTranslator final : public ref::KeyMap {
 public:
  /// `keys` are those from position `begin` up to `end`, counted as in LookupArgs.
  KeyTranslator(KeyedRows& rows, const KeyRules& rules, IndexSpan keys, std::uint64_t begin,
                std::uint64_t end);

  /// For `LookupArgs::translate`, where `table.keys` is a translator.
  static void translate(const LookupArgs& args, const KeyRequest& request) noexcept;

  std::int64_t address_of(std::int64_t key) const override;
  /// Among all the keys, each position once.
  std::uint64_t count_unknown();

 private:
  static constexpr std::uint64_t kGap = 24;
  static constexpr std::uint64_t kRing = 64;

  template <class Key>
  void translate(const KeyRequest& request);
  bool is_special(std::int64_t key) const {
    return key == rules_.padding || (rules_.prunes_minus_one && key == -1);
  }

  KeyedRows::View view_;
  const KeyRules& rules_;
  IndexSpan keys_;
  std::uint64_t end_;
  std::uint64_t next_;  ///< The position for which the stages are filled, or `end_` at first.
  std::uint64_t counted_;
  std::uint64_t unknown_ = 0;
  std::array<std::uint64_t, kRing> hashes_;
  std::array<const std::uint8_t*, kRing> likely_rows_;
};

}  // namespace quantjit
