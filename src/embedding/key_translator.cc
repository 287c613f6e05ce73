#include "embedding/key_translator.h"

namespace quantjit {

KeyRules::KeyRules(const BagDesc& desc)
    : padding(desc.options.padding_idx),
      prunes_minus_one(desc.options.pruning == Pruning::minus_one),
      unknown(desc.options.on_bad_index == OnBadIndex::skip ? ref::KeyMap::kPruned
                                                            : ref::KeyMap::kBad) {}

// NOLINTNEXTLINE(*-member-init): the stages fill the rings
KeyTranslator::KeyTranslator(KeyedRows& rows, const KeyRules& rules, IndexSpan keys,
                             std::uint64_t begin, std::uint64_t end)
    : view_(rows),
      rules_(rules),
      keys_(keys),
      end_(end),
      hashed_(begin),
      guessed_(begin),
      checked_(begin),
      counted_(begin) {}

std::int64_t KeyTranslator::address_of(std::int64_t key) const {
  if (is_special(key)) return key == rules_.padding ? kPadding : kPruned;
  const std::uint8_t* row = view_.find(key);
  if (row == nullptr) row = view_.default_row();
  return row == nullptr ? rules_.unknown : reinterpret_cast<std::intptr_t>(row);
}

std::uint64_t KeyTranslator::count_unknown() {
  for (; counted_ < end_; ++counted_) {
    const std::int64_t key = key_at(counted_);
    unknown_ += !is_special(key) && view_.find(key) == nullptr ? 1U : 0U;
  }
  return unknown_;
}

void KeyTranslator::translate(const LookupArgs& args, const KeyRequest& request) noexcept {
  auto& self = const_cast<KeyTranslator&>(static_cast<const KeyTranslator&>(*args.table.keys));
  if (request.begin != self.checked_) self.hashed_ = self.guessed_ = request.begin;
  for (std::uint64_t begin = request.begin; begin < request.end; begin += kBlock) {
    const std::uint64_t end = std::min(request.end, begin + kBlock);
    self.hash_up_to(std::min(self.end_, end + 2 * kBlock));
    self.guess_up_to(std::min(self.end_, end + kBlock));
    self.check_block(begin, end, request.addresses + (begin - request.begin));
  }
}

// These three copy what they use, so that it stays in registers although they store to memory.

void KeyTranslator::hash_up_to(std::uint64_t end) {
  const KeyIndex::Probe index = view_.index().probe();
  const IndexSpan keys = keys_;
  const std::uint64_t begin = std::exchange(hashed_, end);
  for (std::uint64_t i = begin; i < end; ++i)
    hashes_[i % kRing] = index.hash(ref::load_index(keys.data(), keys.type(), i));
  for (std::uint64_t i = begin; i < end; ++i) index.prefetch(hashes_[i % kRing]);
}

void KeyTranslator::guess_up_to(std::uint64_t end) {
  const KeyIndex::Probe index = view_.index().probe();
  const RowSlots& slots = view_.slots();
  const std::size_t slot_bytes = slots.slot_bytes();
  const std::uint64_t begin = std::exchange(guessed_, end);
  std::array<std::uint8_t, 2 * kBlock> elsewhere;  // NOLINT(*-member-init): `count` are set
  std::size_t count = 0;
  for (std::uint64_t i = begin; i < end; ++i) {
    const std::uint32_t slot = index.guess(hashes_[i % kRing]);
    likely_rows_[i % kRing] = slot == kNoSlot ? nullptr : slots.row(slot);
    if (slot != kNoSlot) continue;
    index.prefetch_next(hashes_[i % kRing]);
    elsewhere[count++] = static_cast<std::uint8_t>(i % kRing);
  }
  for (std::uint64_t i = begin; i < end; ++i) {
    if (const std::uint8_t* row = likely_rows_[i % kRing]) RowSlots::prefetch(row, slot_bytes);
  }
  // A few keys have overflowed into the next bucket, which has had some time to arrive.
  for (const std::uint8_t i : std::span(elsewhere).first(count)) {
    const std::uint32_t slot = index.find(hashes_[i], [](std::uint32_t) { return true; });
    if (slot != kNoSlot) RowSlots::prefetch(likely_rows_[i] = slots.row(slot), slot_bytes);
  }
}

void KeyTranslator::check_block(std::uint64_t begin, std::uint64_t end, std::int64_t* addresses) {
  const IndexSpan keys = keys_;
  const bool is_plain = view_.overlay() == nullptr && !rules_.padding && !rules_.prunes_minus_one;
  for (std::uint64_t i = begin; i < end; ++i) {
    const std::int64_t key = ref::load_index(keys.data(), keys.type(), i);
    const std::uint8_t* row = likely_rows_[i % kRing];
    const bool is_right = row != nullptr && RowSlots::key_beside(row) == key;
    if (is_right && (is_plain || (!is_special(key) && !view_.is_redirected(key)))) [[likely]] {
      addresses[i - begin] = reinterpret_cast<std::intptr_t>(row);
      continue;
    }
    addresses[i - begin] = address_of(key);
    unknown_ += i >= counted_ && !is_special(key) && view_.find(key) == nullptr ? 1U : 0U;
  }
  checked_ = end;
  counted_ = std::max(counted_, end);
}

}  // namespace quantjit
