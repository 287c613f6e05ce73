// The registers, addresses and labels that generators pass to an Emitter.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

namespace quantjit::jit {

/// A 64-bit integer register.
struct Gp {
  unsigned id = 0;
};

/// A vector register of 32-bit lanes. If `lane` is set, the value is a scalar held in that lane,
/// which saves a broadcast. Only operations that say so accept a scalar.
struct Vec {
  unsigned id = 0;
  std::optional<unsigned> lane = {};
};

struct Label {
  std::uint32_t id = 0;
};

/// The address `base + index * scale + offset`, with a scale of 1, 2, 4 or 8.
struct Mem {
  Gp base;
  std::int64_t offset = 0;
  std::optional<Gp> index = {};
  unsigned scale = 1;

  Mem operator+(std::integral auto bytes) const {
    return {base, offset + static_cast<std::int64_t>(bytes), index, scale};
  }
};

inline Mem at(Gp base) { return {base}; }
inline Mem at(Gp base, Gp index, std::integral auto scale) {
  return {base, 0, index, static_cast<unsigned>(scale)};
}

/// A 64-bit integer: a register, a constant or a word of memory.
struct Operand {
  Operand(Gp value) : reg(value) {}
  Operand(Mem value) : mem(value) {}
  Operand(std::integral auto value) : constant(static_cast<std::int64_t>(value)) {}

  bool is_constant() const { return !reg && !mem; }

  std::optional<Gp> reg;
  std::optional<Mem> mem;
  std::int64_t constant = 0;
};

/// Comparisons are unsigned, so one test finds both negative and too large values.
enum class Cond { equal, not_equal, below, below_equal, above, above_equal };

enum class CacheLevel { l1, l2 };

/// All take their operands as unsigned. `mul_high` gives the upper half of the product, and needs a
/// word of memory or a hoisted operand. `shift_right` needs a constant.
enum class IntOp { add, sub, mul, bit_and, min, mul_high, shift_right };

/// `min` and `max` are the fastest forms: their result for a NaN, and a zero's sign, vary by CPU.
/// The `_ints` forms take the lanes as int32 and wrap, and `sub_doubles` takes them as fp64.
enum class VecOp {
  add,
  sub,
  mul,
  div,
  min,
  max,
  add_ints,
  sub_ints,
  mul_ints,
  and_bits,
  xor_bits,
  sub_doubles
};

}  // namespace quantjit::jit
