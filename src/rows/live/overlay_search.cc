#include "rows/live/overlay_search.h"

#include "ref/overlay.h"

namespace quantjit::jit {

OverlaySearch::OverlaySearch(Emitter& e, Mem overlay, Gp row, Gp spare)
    : e_(e),
      row_(row),
      spare_(spare),
      slots_(overlay_field(overlay, offsetof(ref::Overlay, slots))),
      mask_(overlay_field(overlay, offsetof(ref::Overlay, mask))),
      entries_(overlay_field(overlay, offsetof(ref::Overlay, entries))) {}

Operand OverlaySearch::overlay_field(Mem overlay, std::size_t offset) {
  const Mem copy = e_.local();
  e_.mov(spare_, overlay);
  e_.mov(spare_, at(spare_) + offset);
  e_.store(copy, spare_);
  return copy;
}

// Most slots are empty, so the chains are out of line.
void OverlaySearch::redirect(Label found) {
  const Label absent = e_.label();
  e_.mov(spare_, ref::Overlay::kHashFactor);
  e_.apply(IntOp::mul, spare_, row_);
  e_.apply(IntOp::shift_right, spare_, ref::Overlay::kHashShift);
  e_.apply(IntOp::bit_and, spare_, mask_);
  e_.apply(IntOp::mul, spare_, sizeof(std::uint32_t));
  e_.add(spare_, slots_);
  e_.load(spare_, at(spare_), IndexType::int32);
  e_.jump_if(spare_, Cond::not_equal, 0,
             e_.out_of_line([this, found, absent] { follow_chain(found, absent); }));
  e_.bind(absent);
}

void OverlaySearch::follow_chain(Label found, Label absent) {
  using Entry = ref::OverlayEntry;
  const Label top = e_.label();
  const Label matches = e_.label();
  e_.bind(top);
  e_.apply(IntOp::mul, spare_, sizeof(Entry));
  e_.add(spare_, entries_);
  e_.jump_if(row_, Cond::equal, at(spare_) + offsetof(Entry, row), matches);
  e_.mov(spare_, at(spare_) + offsetof(Entry, next));
  e_.jump_if(spare_, Cond::not_equal, 0, top);
  e_.jump(absent);
  e_.bind(matches);
  e_.mov(row_, at(spare_) + offsetof(Entry, offset));
  e_.jump(found);
}

}  // namespace quantjit::jit
