// Finds the rows of a request's keys while a kernel pools them.
//
// A key takes two trips to memory, for its bucket and for its row, and the second depends on the
// first. So keys pass three stages in blocks, and the stages work on different blocks:
//
//     two blocks ahead    hash the keys, and prefetch their buckets
//     one block ahead     pick the likely slot from each bucket, and prefetch those rows
//     now                 check the key that lies beside each row
//
// The prefetches have short loops of their own. Most of them miss the TLB, and a core overlaps such
// misses only while they lie within its window of instructions.
#pragma once

#include <array>

#include "embedding/bag_desc.h"
#include "embedding/kernel/lookup_spec.h"
#include "ref/floats.h"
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
  static constexpr std::uint64_t kBlock = 32;
  static constexpr std::uint64_t kRing = 4 * kBlock;

  std::int64_t key_at(std::uint64_t position) const {
    return ref::load_index(keys_.data(), keys_.type(), position);
  }
  void hash_up_to(std::uint64_t end);
  void guess_up_to(std::uint64_t end);
  void check_block(std::uint64_t begin, std::uint64_t end, std::int64_t* addresses);
  bool is_special(std::int64_t key) const {
    return key == rules_.padding || (rules_.prunes_minus_one && key == -1);
  }

  KeyedRows::View view_;
  const KeyRules& rules_;
  IndexSpan keys_;
  std::uint64_t end_;
  // How far each stage has come.
  std::uint64_t hashed_;
  std::uint64_t guessed_;
  std::uint64_t checked_;
  std::uint64_t counted_;  ///< A later pass over the same keys does not count them again.
  std::uint64_t unknown_ = 0;
  std::array<std::uint64_t, kRing> hashes_;
  std::array<const std::uint8_t*, kRing> likely_rows_;
};

}  // namespace quantjit
