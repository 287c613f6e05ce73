// The part of a lookup kernel that looks a row up in an overlay, as ref::Overlay::find does.
#pragma once

#include "jit/emitter.h"

namespace quantjit::jit {

class OverlaySearch {
 public:
  /// Emits the set-up. Here and later, `spare` is overwritten.
  OverlaySearch(Emitter& e, Gp row, Gp spare);

  /// If the row whose number is in `row` has a stand-in, puts its offset there and jumps to
  /// `found`.
  void redirect(Label found);

 private:
  Operand overlay_field(std::size_t offset);
  void follow_chain(Label found, Label absent);

  Emitter& e_;
  Gp row_;
  Gp spare_;
  Operand slots_;
  Operand mask_;
  Operand entries_;
};

}  // namespace quantjit::jit
