// Widens 8-bit floats as ref::Float8Widening describes. Each architecture does it its own way.
#pragma once

#include <memory>
#include <span>

#include "jit/emitter.h"
#include "ref/float8.h"

namespace quantjit::jit {

class Float8Decoder {
 public:
  /// One register of fp16 values becomes this many of fp32, which share the work on its bits.
  static constexpr std::size_t kVectors = 2;

  virtual ~Float8Decoder() = default;

  /// Reads `count` codes into as many vectors as they need, up to kVectors. It borrows one
  /// register.
  virtual void load(std::span<const Vec> values, Mem codes, std::size_t count) = 0;
};

/// Emits the decoder's set-up, and takes the registers for its constants.
std::unique_ptr<Float8Decoder> make_float8_decoder(Emitter& e, const ref::Float8Format& format);

}  // namespace quantjit::jit
