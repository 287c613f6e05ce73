#include "embedding/key_translator.h"

#include "ref/floats.h"

namespace quantjit {

KeyRules::KeyRules(const BagDesc& desc)
    : padding(desc.options.padding_idx),
      prunes_minus_one(desc.options.pruning == Pruning::minus_one),
      unknown(desc.options.on_bad_index == OnBadIndex::skip ? ref::KeyMap::kPruned
                                                            : ref::KeyMap::kBad) {}

// NOLINTNEXTLINE(*-member-init): the stages fill the rings
KeyTranslator::KeyTranslator(KeyedRows& rows, const KeyRules& rules, IndexSpan keys,
                             std::uint64_t begin, std::uint64_t end)
    : view_(rows), rules_(rules), keys_(keys), end_(end), next_(end), counted_(begin) {}

std::int64_t KeyTranslator::address_of(std::int64_t key) const {
  if (is_special(key)) return key == rules_.padding ? kPadding : kPruned;
  const std::uint8_t* row = view_.find(key);
  if (row == nullptr) row = view_.default_row();
  return row == nullptr ? rules_.unknown : reinterpret_cast<std::intptr_t>(row);
}

std::uint64_t KeyTranslator::count_unknown() {
  for (; counted_ < end_; ++counted_) {
    const std::int64_t key = ref::load_index(keys_.data(), keys_.type(), counted_);
    unknown_ += !is_special(key) && view_.find(key) == nullptr ? 1U : 0U;
  }
  return unknown_;
}

void KeyTranslator::translate(const LookupArgs& args, const KeyRequest& request) noexcept {
  auto& self = const_cast<KeyTranslator&>(static_cast<const KeyTranslator&>(*args.table.keys));
  if (self.keys_.type() == IndexType::int32) return self.translate<std::int32_t>(request);
  self.translate<std::int64_t>(request);
}

template <class Key>
void KeyTranslator::translate(const KeyRequest& request) {
  // Copies, which the compiler can keep in registers although the loop stores to memory.
  const KeyIndex::Probe index = view_.index().probe();
  const RowSlots& slots = view_.slots();
  const std::size_t slot_bytes = slots.slot_bytes();
  const auto [begin, end, addresses] = request;
  const std::uint64_t last = end_;
  const void* keys = keys_.data();
  const bool is_plain = view_.overlay() == nullptr && !rules_.padding && !rules_.prunes_minus_one;
  const auto hash = [&](std::uint64_t i) {
    index.prefetch(hashes_[i % kRing] = index.hash(ref::load<Key>(keys, i)));
  };
  const auto guess = [&](std::uint64_t i) {
    const std::uint32_t slot = index.find(hashes_[i % kRing], [](std::uint32_t) { return true; });
    const std::uint8_t* row = likely_rows_[i % kRing] = slot == kNoSlot ? nullptr : slots.row(slot);
    if (row != nullptr) RowSlots::prefetch(row, slot_bytes);
  };
  if (begin != next_) {
    for (std::uint64_t i = begin; i < std::min(last, begin + 2 * kGap); ++i) hash(i);
    for (std::uint64_t i = begin; i < std::min(last, begin + kGap); ++i) guess(i);
  }
  for (std::uint64_t i = begin; i < end; ++i) {
    if (i + 2 * kGap < last) hash(i + 2 * kGap);
    if (i + kGap < last) guess(i + kGap);
    const std::int64_t key = ref::load<Key>(keys, i);
    const std::uint8_t* row = likely_rows_[i % kRing];
    const bool is_right = row != nullptr && RowSlots::key_beside(row) == key;
    if (is_right && (is_plain || (!is_special(key) && !view_.is_redirected(key)))) [[likely]] {
      addresses[i - begin] = reinterpret_cast<std::intptr_t>(row);
      continue;
    }
    addresses[i - begin] = address_of(key);
    unknown_ += i >= counted_ && !is_special(key) && view_.find(key) == nullptr ? 1U : 0U;
  }
  next_ = end;
  counted_ = std::max(counted_, end);
}

}  // namespace quantjit
