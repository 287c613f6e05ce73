// The part of a lookup kernel that takes ids modulo the rows, or has keys translated.
//
// A kernel reads each index up to four times to prefetch and pool its row, and again in each pass.
// So the remainders are worked out once, into a window that the rest of the kernel reads in place
// of the indices. They come a few at a time, while earlier prefetches keep memory busy.
//
//     positions   start        position        position + reach     start + kIdWindowSize
//     window      | used       | ready                    | ready | free             |
//                                                                 ^ filled
//
// When the window runs out, or a pass goes back to before it, it starts again at the position.
#pragma once

#include "embedding/kernel/lookup_spec.h"
#include "jit/emitter.h"

namespace quantjit::jit {

class IdWindow {
 public:
  struct Registers {
    Gp position;
    Gp indices;  ///< Made to point at where the remainder for position 0 would be, as an int64.
    Gp scratch;
    Gp spare;
  };

  /// Emits the first filling. The kernel reads at most `reach` indices beyond its position.
  IdWindow(Emitter& e, const LookupSpec& spec, const Registers& registers, std::size_t reach);

  /// Call this before each lookup. It overwrites `scratch` and `spare`.
  void keep_filled();
  /// Call this when the position has moved back.
  void rewind();

 private:
  void restart();
  void fill();
  void store_remainders();
  void store_remainder();
  void translate_keys();

  Emitter& e_;
  const LookupSpec& spec_;
  Registers r_;
  std::size_t reach_;
  Operand ids_;
  Operand divisor_;
  Operand reciprocal_;
  Mem start_;
  Mem filled_;
  Mem next_filling_;  ///< The position at which more remainders are due.
  Mem saved_position_;
  std::array<Mem, 3> request_;  ///< A KeyRequest.
};

}  // namespace quantjit::jit
