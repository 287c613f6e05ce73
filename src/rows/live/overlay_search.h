// The part of a kernel that looks a row up in an overlay, as ref::Overlay::find does.
#pragma once

#include "jit/emitter.h"

namespace quantjit::jit {

class OverlaySearch {
 public:
  /// Emits the set-up. `overlay` holds a pointer to a ref::Overlay. This and `redirect` both
  /// overwrite `spare`.
  OverlaySearch(Emitter& e, Mem overlay, Gp row, Gp spare);

  /// If the overlay has a newer copy of the row whose number is in `row`, replaces that number by
  /// the copy's offset from the table, and jumps to `found`.
  void redirect(Label found);

 private:
  Operand overlay_field(Mem overlay, std::size_t offset);
  void follow_chain(Label found, Label absent);

  Emitter& e_;
  Gp row_;
  Gp spare_;
  Operand slots_;
  Operand mask_;
  Operand entries_;
};

}  // namespace quantjit::jit
