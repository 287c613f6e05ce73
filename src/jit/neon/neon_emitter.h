#pragma once

#include "jit/neon/scalar_emitter.h"

namespace quantjit::jit {

class NeonEmitter final : public A64ScalarEmitter {
 public:
  explicit NeonEmitter(const IsaFacts& isa) : A64ScalarEmitter(isa) {}

  using A64ScalarEmitter::apply;
  using A64ScalarEmitter::load;
  using A64ScalarEmitter::store;
  using Emitter::fill;

  void call(Mem function, Mem words) override;
  void fill(Vec dst, std::span<const std::uint32_t> pattern) override;
  void load(Vec dst, Mem mem, FloatType type, std::size_t count) override;
  void store(Mem mem, Vec value, FloatType type, std::size_t count) override;
  void broadcast(Vec dst, Mem mem, FloatType type) override;
  void broadcast(Vec dst, Gp value) override;
  void first_lane(Gp dst, Vec value) override;
  Vec spread(Vec value) override;
  void copy(Vec dst, Vec value) override;
  void apply(VecOp op, Vec dst, Vec a, Vec b) override;
  void fma(Vec dst, Vec a, Vec b, Vec c) override;
  void reduce(VecOp op, Vec value) override;
  void add_halves(Vec a, Vec b, std::size_t half) override;
  void store_signs(Mem mem, std::span<const Vec> values) override;
  void at_least(Vec value, Vec bound) override;
  void at_most(Vec value, Vec bound) override;
  void maximum(Vec value, Vec other) override;
  void round_to_float16(Vec value) override;

  void permute(Vec dst, Vec value, std::span<const std::uint32_t> order) override;
  void load_doubles(Vec dst, Mem mem, FloatType type, std::size_t count) override;
  void fma_doubles(Vec sum, Vec a, Vec b) override;

  void load_ints(Vec dst, Mem mem, std::size_t element_bytes) override;
  void shift_right(Vec dst, Vec value, unsigned bits) override;
  void ints_to_floats(Vec dst, Vec value) override;
  void floats_to_ints(Vec dst, Vec value) override;
  void store_codes(Mem mem, std::span<const Vec> values, unsigned bits, std::size_t count) override;

  // For steps that are written for NEON alone.

  /// Registers are handed out from v31 down. A step's temporaries are taken last, so they get the
  /// low numbers that a 16-bit multiplication by lane needs.
  static a64::VecV v(Vec reg) { return a64::v(31 - reg.id); }
  static a64::VecV s4(Vec reg) { return v(reg).s4(); }
  static a64::VecV b16(Vec reg) { return v(reg).b16(); }
  /// A new register whose byte i holds `value(i)`.
  Vec byte_constants(const std::function<unsigned(unsigned)>& value);
  /// Both move any number of bytes up to a vector. A load zeroes the rest of the register.
  void load_bytes(Vec dst, Mem mem, std::size_t bytes);
  void store_bytes(Mem mem, Vec value, std::size_t bytes);
  /// Rounds one to four vectors of floats to unsigned bytes, saturating, in the first register.
  Vec pack_bytes(std::span<const Vec> values);

 private:
  static a64::Vec scalar_view(Vec reg, std::size_t bytes);
  static a64::Vec element_view(Vec reg, std::size_t offset, std::size_t bytes);
  /// All four lanes, or the one that holds a scalar.
  static a64::VecV multiplier(Vec reg) { return reg.lane ? v(reg).s(*reg.lane) : s4(reg); }

  void move_bytes(bool is_load, Vec reg, Mem mem, std::size_t bytes);
  void widen_floats(Vec value, FloatType type);
  void narrow_to_bfloat16(Vec value);
  void replace_where_greater(Vec value, Vec bound, Vec a, Vec b);
};

/// Every emitter of an AArch64 build is a NeonEmitter.
inline NeonEmitter& as_neon(Emitter& e) { return static_cast<NeonEmitter&>(e); }

}  // namespace quantjit::jit
