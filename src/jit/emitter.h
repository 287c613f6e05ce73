// The virtual instruction set that every generator is written against.
//
// A kernel is `uint64_t f(const Args*)`. Registers come from pools that fail rather than spill.
// Operations borrow their temporaries from the same pools, so a generator must leave a few free.
// A `count` is a number of elements from 1 up: no byte beyond them is read or written.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include <quantjit/types.h>

#include "jit/operands.h"
#include "jit/tile.h"

namespace quantjit::jit {

/// Position-independent machine code, followed by its constants.
struct Code {
  std::vector<std::uint8_t> bytes;
  std::size_t instruction_bytes = 0;
  std::vector<std::pair<std::size_t, std::size_t>> hot_loops;
};

/// The registers that a back end keeps for decoding codes of one width.
struct Decoder {
  unsigned bits = 8;
  std::vector<Vec> held;
};

/// A row's scale and bias. Either may be a single lane.
struct RowTerms {
  Vec scale;
  Vec bias;
};

class Emitter {
 public:
  virtual ~Emitter() = default;
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  // Registers and the stack.

  /// Returns to the pools, when it ends, whatever was taken during its life.
  class Scope {
   public:
    explicit Scope(Emitter& emitter) : emitter_(emitter), before_(emitter.taken_) {}
    ~Scope() { emitter_.taken_ = before_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Emitter& emitter_;
    std::array<std::size_t, 3> before_;
  };

  std::size_t lanes() const { return target_.lanes; }
  std::size_t free_gps() const { return target_.gps.size() - taken_[kGps]; }
  std::size_t free_vecs() const { return target_.vecs - taken_[kVecs]; }
  Gp gp();
  Gp gp(Operand value);
  /// Successive calls give neighbouring registers.
  Vec vec();
  std::vector<Vec> vecs(std::size_t count);
  /// A 64-bit stack slot.
  Mem local();
  /// Stack space for as many vectors as there are registers. There is only this one.
  Mem spill_area() const { return at(target_.stack) + 8 * kLocals; }
  /// The field of the kernel's argument struct at this offset.
  Mem arg(std::size_t offset) const { return at(target_.args) + offset; }
  /// A loop-invariant value in its cheapest form: as it is on x86, in a register on AArch64.
  virtual Operand hoist(Operand value) = 0;

  // Control flow.

  virtual Label label() = 0;
  virtual void bind(Label label) = 0;
  virtual void jump(Label target) = 0;
  virtual void jump_if(Gp a, Cond cond, Operand b, Label target) = 0;
  virtual void ret(Operand value) = 0;
  /// Returns the label of `body`, which is emitted after the kernel's end and must not fall out of
  /// its own. It finds the same registers taken as here.
  Label out_of_line(std::function<void()> body);
  /// Emits `body`, which jumps back to the label it is given. The loop is aligned and named in
  /// dumps.
  virtual void hot_loop(const std::function<void(Label top)>& body) = 0;
  /// Runs `body` `count` times, counting in a register if that is more than once.
  void repeat(std::size_t count, const std::function<void()>& body);
  /// Covers `total` with pieces of `size` and a shorter last one, and tells `body` which it has.
  void for_pieces(std::size_t total, std::size_t size,
                  const std::function<void(std::size_t)>& body);
  Code finish();

  // Integers.

  virtual void mov(Gp dst, Operand value) = 0;
  /// dst = dst op value
  virtual void apply(IntOp op, Gp dst, Operand value) = 0;
  void add(Gp dst, Operand value) { apply(IntOp::add, dst, value); }
  void sub(Gp dst, Operand value) { apply(IntOp::sub, dst, value); }
  /// dst = dst * factor + base
  virtual void mul_add(Gp dst, Operand factor, Gp base) = 0;
  virtual void address(Gp dst, Mem mem) = 0;
  /// Sign-extends.
  virtual void load(Gp dst, Mem mem, IndexType type) = 0;
  virtual void store(Mem mem, Gp value) = 0;
  /// Adds a small constant to a 64-bit word of memory.
  virtual void add(Mem mem, int amount) = 0;
  virtual void prefetch(Mem mem, CacheLevel level) = 0;
  void prefetch(Mem mem) { prefetch(mem, CacheLevel::l1); }

  // Vectors of fp32. A destination may be one of the sources.

  /// Fills `dst` with repetitions of `pattern`.
  virtual void fill(Vec dst, std::span<const std::uint32_t> pattern) = 0;
  void fill(Vec dst, float value);
  Vec constant(float value);
  /// Lanes beyond `count` become zero.
  virtual void load(Vec dst, Mem mem, FloatType type, std::size_t count) = 0;
  /// Rounds to nearest even. `value` does not survive, unless it is a whole vector of fp32.
  virtual void store(Mem mem, Vec value, FloatType type, std::size_t count) = 0;
  virtual void broadcast(Vec dst, Mem mem, FloatType type) = 0;
  /// All lanes become the integer, rounded to fp32.
  virtual void broadcast(Vec dst, Gp value) = 0;
  /// The bits of lane 0, zero-extended.
  virtual void first_lane(Gp dst, Vec value) = 0;
  /// `value` in all lanes: itself, or a new register if it is a single lane.
  virtual Vec spread(Vec value) = 0;
  virtual void copy(Vec dst, Vec value) = 0;

  virtual void apply(VecOp op, Vec dst, Vec a, Vec b) = 0;
  void add(Vec dst, Vec a, Vec b) { apply(VecOp::add, dst, a, b); }
  void sub(Vec dst, Vec a, Vec b) { apply(VecOp::sub, dst, a, b); }
  void mul(Vec dst, Vec a, Vec b) { apply(VecOp::mul, dst, a, b); }
  void div(Vec dst, Vec a, Vec b) { apply(VecOp::div, dst, a, b); }
  /// dst = a * b + c, rounded once. `b` may be a single lane that the back end itself chose.
  virtual void fma(Vec dst, Vec a, Vec b, Vec c) = 0;
  /// Combines all lanes, in an order that varies by CPU, and leaves the result in each.
  virtual void reduce(VecOp op, Vec value) = 0;
  /// In place, as their namesakes in ref/floats.h.
  virtual void at_least(Vec value, Vec bound) = 0;
  virtual void at_most(Vec value, Vec bound) = 0;
  virtual void maximum(Vec value, Vec other) = 0;
  virtual void round_to_float16(Vec value) = 0;

  /// Lane i of `dst` becomes lane `order[i]` of `value`.
  virtual void permute(Vec dst, Vec value, std::span<const std::uint32_t> order) = 0;

  /// On vectors of fp64, which have half the lanes: widens `count` floats, subtracts `shift`, and
  /// adds the differences to `sum` and, with one rounding, their squares to `squares`. `ones`
  /// holds 1.0 in fp64.
  virtual void add_deviations(Vec sum, Vec squares, Vec shift, Vec ones, Mem mem, FloatType type,
                              std::size_t count) = 0;

  // Vectors of int32.

  /// Sign-extends a whole vector from elements of 1, 2 or 4 bytes.
  virtual void load_ints(Vec dst, Mem mem, std::size_t element_bytes) = 0;
  /// Both round to nearest even.
  virtual void ints_to_floats(Vec dst, Vec value) = 0;
  virtual void floats_to_ints(Vec dst, Vec value) = 0;

  // Whole steps on a tile of a matrix product; see jit/tile.h for the layouts.

  /// Adds the outer products of `depth` inputs of each row, at most kFloatStep, and as many rows of
  /// weights.
  virtual void add_outer_products(const Tile& sums, std::span<const Mem> inputs, Mem weights,
                                  FloatType weight_type, std::size_t depth) = 0;
  /// Adds the exact dot products of kDotStep codes and weights of 8 or 4 bits.
  virtual void add_dot_products(const Tile& sums, Mem codes, std::size_t row_stride, Mem weights,
                                unsigned bits) = 0;
  /// The same plus the cross terms, for a back end whose DotFormat is crossed.
  virtual void add_crossed_products(const Tile& sums, Mem codes, std::size_t row_stride,
                                    Mem weights, unsigned bits);
  /// Subtracts the cross terms of kDotStep codes from the lanes of `sum`.
  virtual void subtract_cross_terms(Vec sum, Mem codes);
  /// Swaps between one row per vector and the order that `add_dot_products` works in.
  virtual void reorder_dot_sums(const Tile& /*sums*/) {}
  /// Like `store_codes` at 8 bits, for whole vectors, in the form that `add_dot_products` reads.
  /// It may write junk up to the next multiple of kDotStep.
  virtual void store_activations(Mem mem, std::span<const Vec> values) = 0;

  // Whole steps on quantized rows, which each back end does its own way.

  /// Loads a scale and the bias behind it, both times `weight` if there is one.
  virtual RowTerms load_row_terms(Mem mem, FloatType type, std::optional<Mem> weight) = 0;
  /// Adds a bias to `sum`, and returns `sum` as the single lane that holds the total.
  virtual Vec add_bias(Vec sum, Vec bias) = 0;

  using UseVector = std::function<void(std::size_t index, Vec values)>;
  virtual Decoder make_decoder(unsigned bits) = 0;
  /// Hands `count` codes to `use` as vectors of floats, which it may overwrite. Up to `readable`
  /// bytes may be read. The lanes are in an order of the back end's choosing; spare ones hold junk.
  virtual void decode(const Decoder& decoder, Mem codes, std::size_t count, std::size_t readable,
                      const UseVector& use) = 0;
  /// Puts lanes that are in the decoder's order into the row's.
  virtual void restore_order(const Decoder& /*decoder*/, Vec /*value*/) {}
  /// Rounds up to four vectors to nearest even, and stores the bytes that hold the first `count`
  /// as codes. 8-bit codes saturate; narrower ones must be in range. The vectors do not survive.
  virtual void store_codes(Mem mem, std::span<const Vec> values, unsigned bits,
                           std::size_t count) = 0;

 protected:
  struct Target {
    std::size_t lanes;
    std::size_t vecs;
    std::span<const unsigned> gps;
    Gp args;
    Gp stack;
  };
  static constexpr std::size_t kLocals = 16;
  std::size_t frame_bytes() const { return 8 * kLocals + target_.vecs * lanes() * sizeof(float); }

  explicit Emitter(const Target& target) : target_(target) {}
  virtual Code assemble() = 0;

 private:
  enum Pool { kGps, kVecs, kSlots };
  std::size_t take(Pool pool, std::size_t capacity, const char* what);

  Target target_;
  std::array<std::size_t, 3> taken_{};
  struct Deferred {
    Label start;
    std::array<std::size_t, 3> taken;
    std::function<void()> body;
  };
  std::vector<Deferred> out_of_line_;
};

}  // namespace quantjit::jit
