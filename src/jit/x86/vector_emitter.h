// The vector operations that AVX2 and AVX-512 share, written for either width.
#pragma once

#include <memory>

#include "jit/x86/scalar_emitter.h"

namespace quantjit::jit {

class X86Emitter : public X86ScalarEmitter {
 public:
  using Emitter::fill;
  using X86ScalarEmitter::apply;
  using X86ScalarEmitter::load;
  using X86ScalarEmitter::store;

  void call(Mem function, Mem words) override;
  void fill(Vec dst, std::span<const std::uint32_t> pattern) override;
  void load(Vec dst, Mem mem, FloatType type, std::size_t count) override;
  void store(Mem mem, Vec value, FloatType type, std::size_t count) override;
  void stream(Mem mem, Vec value) override { as_.vmovntps(native(mem), full(value)); }
  void finish_streaming() override { as_.sfence(); }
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

  // For steps that are written for x86 alone.

  std::size_t vector_bytes() const { return 4 * lanes(); }
  /// The narrowest view of the register that holds this many bytes.
  static x86::Vec view(Vec reg, std::size_t bytes);
  x86::Vec full(Vec reg) const { return view(reg, vector_bytes()); }
  x86::Vec half(Vec reg) const { return view(reg, vector_bytes() / 2); }
  static x86::Xmm xmm(Vec reg) { return x86::xmm(reg.id); }
  /// A whole vector of constants, as a memory operand.
  x86::Mem table(std::span<const std::uint32_t> pattern) { return x86::ptr(pooled(pattern)); }
  x86::Mem table(std::uint32_t word) { return table(std::array{word}); }
  /// A new register whose lane i holds `value(i)`.
  Vec lane_constants(const std::function<std::uint32_t(std::uint32_t)>& value);

  /// Both move any number of bytes up to a vector. A load zeroes the rest of the register, and a
  /// partial store may overwrite `value`.
  void load_bytes(Vec dst, Mem mem, std::size_t bytes);
  void store_bytes(Mem mem, Vec value, std::size_t bytes);
  /// Converts 16-bit floats, in memory or in the lower half of a register, to fp32.
  void widen_floats(Vec dst, const asmjit::Operand& source, FloatType type);
  /// Packs unsigned elements of 4 or 2 bytes into half that width. They must fit in it.
  virtual void narrow(Vec value, std::size_t element_bytes) = 0;

 protected:
  using X86ScalarEmitter::X86ScalarEmitter;

  // What differs between AVX2 and AVX-512.

  virtual void load_odd_size(Vec dst, Mem mem, std::size_t bytes) = 0;
  virtual void store_odd_size(Mem mem, Vec value, std::size_t bytes) = 0;
  /// Sets all bits of the lanes of `dst` where `a` or `b` is NaN.
  virtual void mark_nans(Vec dst, Vec a, Vec b) = 0;
  /// Swaps neighbouring groups of 4 or 8 lanes.
  virtual void swap_groups(Vec dst, Vec value, std::size_t group) = 0;

 private:
  void round_to_bfloat16_bits(Vec value);
  void merge_neighbouring_codes(Vec bytes, unsigned bits);
};

/// Every emitter of an x86 build is an X86Emitter.
inline X86Emitter& as_x86(Emitter& e) { return static_cast<X86Emitter&>(e); }

std::unique_ptr<Emitter> make_avx2_emitter(const IsaFacts& isa);
std::unique_ptr<Emitter> make_avx512_emitter(const IsaFacts& isa);

}  // namespace quantjit::jit
