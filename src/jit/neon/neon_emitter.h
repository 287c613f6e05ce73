#pragma once

#include <quantjit/isa.h>

#include "jit/neon/scalar_emitter.h"

namespace quantjit::jit {

class NeonEmitter final : public A64ScalarEmitter {
 public:
  explicit NeonEmitter(Isa isa) : isa_(isa) {}

  using A64ScalarEmitter::apply;
  using A64ScalarEmitter::load;
  using A64ScalarEmitter::store;
  using Emitter::fill;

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
  void at_least(Vec value, Vec bound) override;
  void at_most(Vec value, Vec bound) override;
  void maximum(Vec value, Vec other) override;
  void round_to_float16(Vec value) override;

  void permute(Vec dst, Vec value, std::span<const std::uint32_t> order) override;
  void add_deviations(Vec sum, Vec squares, Vec shift, Vec ones, Mem mem, FloatType type,
                      std::size_t count) override;

  void load_ints(Vec dst, Mem mem, std::size_t element_bytes) override;
  void ints_to_floats(Vec dst, Vec value) override;
  void floats_to_ints(Vec dst, Vec value) override;

  void add_outer_products(const Tile& sums, std::span<const Mem> inputs, Mem weights,
                          FloatType weight_type, std::size_t depth) override;
  void add_dot_products(const Tile& sums, Mem codes, std::size_t row_stride, Mem weights,
                        unsigned bits) override;
  void reorder_dot_sums(const Tile& sums) override;
  void store_activations(Mem mem, std::span<const Vec> values) override;

  RowTerms load_row_terms(Mem mem, FloatType type, std::optional<Mem> weight) override;
  Vec add_bias(Vec sum, Vec bias) override;
  Decoder make_decoder(unsigned bits) override;
  void decode(const Decoder& decoder, Mem codes, std::size_t count, std::size_t readable,
              const UseVector& use) override;
  void store_codes(Mem mem, std::span<const Vec> values, unsigned bits, std::size_t count) override;

 private:
  /// The pool runs downwards, so a step's temporaries are low registers, which a 16-bit multiplier
  /// by lane must be.
  static a64::VecV v(Vec reg) { return a64::v(31 - reg.id); }
  static a64::Vec scalar_view(Vec reg, std::size_t bytes);
  static a64::Vec element_view(Vec reg, std::size_t offset, std::size_t bytes);
  static a64::VecV s4(Vec reg) { return v(reg).s4(); }
  static a64::VecV b16(Vec reg) { return v(reg).b16(); }
  /// All four lanes, or the single one.
  static a64::VecV multiplier(Vec reg) { return reg.lane ? v(reg).s(*reg.lane) : s4(reg); }

  /// A new register whose byte i holds `value(i)`.
  Vec byte_constants(const std::function<unsigned(unsigned)>& value);
  /// Any number of bytes up to a vector. A load zeroes the rest.
  void load_bytes(Vec dst, Mem mem, std::size_t bytes);
  void store_bytes(Mem mem, Vec value, std::size_t bytes);
  void move_bytes(bool is_load, Vec reg, Mem mem, std::size_t bytes);
  void widen_floats(Vec value, FloatType type);
  void narrow_to_bfloat16(Vec value);
  void replace_where_greater(Vec value, Vec bound, Vec a, Vec b);
  Vec pack_bytes(std::span<const Vec> values);

  /// The address, width and nibble of one step's weights.
  struct DotWeights;
  void load_dot_weights(Vec dst, const DotWeights& weights, std::size_t step, std::size_t offset,
                        std::size_t bytes);
  void add_widening_products(const Tile& sums, Mem codes, std::size_t row_stride,
                             const DotWeights& weights);
  void add_lane_dot_products(const Tile& sums, Mem codes, std::size_t row_stride,
                             const DotWeights& weights);
  void add_matrix_products(const Tile& sums, Mem codes, std::size_t row_stride,
                           const DotWeights& weights);

  Isa isa_;
};

}  // namespace quantjit::jit
