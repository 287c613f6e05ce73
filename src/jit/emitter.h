// The portable instruction set that every generator is written against. It knows no operator: a
// step that one operator needs done differently on each CPU lives in that operator's folder.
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

#include "base/isa_table.h"
#include "jit/operands.h"

namespace quantjit::jit {

/// Position-independent machine code, followed by its constants.
struct Code {
  std::vector<std::uint8_t> bytes;
  std::size_t instruction_bytes = 0;
  std::vector<std::pair<std::size_t, std::size_t>> hot_loops;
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

  const IsaFacts& isa() const { return target_.isa; }
  std::size_t lanes() const { return isa().lanes; }
  std::size_t free_gps() const { return target_.gps.size() - taken_[kGps]; }
  std::size_t free_vecs() const { return isa().vector_registers - taken_[kVecs]; }
  Gp gp();
  Gp gp(Operand value);
  /// Successive calls give neighbouring registers.
  Vec vec();
  std::vector<Vec> vecs(std::size_t count);
  /// A 64-bit stack slot.
  Mem local();
  /// Stack space for as many vectors as there are registers. All callers get the same space.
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
  /// Calls the C++ function whose address is in the argument `function`, with the kernel's
  /// arguments and the address of `words`. It must not throw. All registers keep their values,
  /// which takes a while.
  virtual void call(Mem function, Mem words) = 0;
  /// For rare paths: emits `body` after the end of the kernel, and returns its label. `body` must
  /// end in a jump. The registers that are taken now count as taken in it too.
  Label out_of_line(std::function<void()> body);
  /// Emits `body`, which jumps back to the label it is given. The loop is aligned and named in
  /// dumps.
  virtual void hot_loop(const std::function<void(Label top)>& body) = 0;
  /// Runs `body` `count` times, counting in a register if that is more than once.
  void repeat(std::size_t count, const std::function<void()>& body);
  /// Loops over `total` elements in pieces of `size`, then emits the shorter rest, if any. `body`
  /// gets the size of its piece.
  void for_pieces(std::size_t total, std::size_t size,
                  const std::function<void(std::size_t)>& body);
  Code finish();

  // Integers.

  virtual void mov(Gp dst, Operand value) = 0;
  /// dst = dst op value
  virtual void apply(IntOp op, Gp dst, Operand value) = 0;
  void add(Gp dst, Operand value) { apply(IntOp::add, dst, value); }
  void sub(Gp dst, Operand value) { apply(IntOp::sub, dst, value); }
  virtual void address(Gp dst, Mem mem) = 0;
  /// `mem` in its cheapest form for many accesses at different offsets: as it is on x86, and summed
  /// into a new register on AArch64, whose addresses cannot have both an index and an offset.
  virtual Mem hoist_address(Mem mem) = 0;
  /// Sign-extends.
  virtual void load(Gp dst, Mem mem, IndexType type) = 0;
  virtual void store(Mem mem, Gp value) = 0;
  /// Adds a small constant to a 64-bit word of memory.
  virtual void add(Mem mem, int amount) = 0;
  virtual void prefetch(Mem mem, CacheLevel level) = 0;
  void prefetch(Mem mem) { prefetch(mem, CacheLevel::l1); }

  // Vectors of fp32. A destination may be one of the sources.

  /// Whether a multiplication can take one lane of a register as a scalar factor.
  bool multiplies_by_lane() const { return isa().has(kNeon); }

  /// Fills `dst` with repetitions of `pattern`.
  virtual void fill(Vec dst, std::span<const std::uint32_t> pattern) = 0;
  void fill(Vec dst, float value);
  Vec constant(float value);
  /// Lanes beyond `count` become zero.
  virtual void load(Vec dst, Mem mem, FloatType type, std::size_t count) = 0;
  /// Rounds to nearest even. It may overwrite `value`, except for a whole vector of fp32.
  virtual void store(Mem mem, Vec value, FloatType type, std::size_t count) = 0;
  /// Stores a whole, aligned vector without first reading its line into the cache, where the CPU
  /// needs to be told. A kernel that uses it must call `finish_streaming` before it returns.
  virtual void stream(Mem mem, Vec value) { store(mem, value, FloatType::float32, lanes()); }
  virtual void finish_streaming() {}
  virtual void broadcast(Vec dst, Mem mem, FloatType type) = 0;
  /// All lanes become the integer, rounded to fp32.
  virtual void broadcast(Vec dst, Gp value) = 0;
  /// The bits of lane 0, zero-extended.
  virtual void first_lane(Gp dst, Vec value) = 0;
  /// Broadcasts a scalar (see Vec::lane) into a new register. A whole vector is returned as it is.
  virtual Vec spread(Vec value) = 0;
  virtual void copy(Vec dst, Vec value) = 0;

  virtual void apply(VecOp op, Vec dst, Vec a, Vec b) = 0;
  void add(Vec dst, Vec a, Vec b) { apply(VecOp::add, dst, a, b); }
  void sub(Vec dst, Vec a, Vec b) { apply(VecOp::sub, dst, a, b); }
  void mul(Vec dst, Vec a, Vec b) { apply(VecOp::mul, dst, a, b); }
  void div(Vec dst, Vec a, Vec b) { apply(VecOp::div, dst, a, b); }
  /// dst = a * b + c, rounded once. Where `multiplies_by_lane()`, `b` may be a scalar.
  virtual void fma(Vec dst, Vec a, Vec b, Vec c) = 0;
  /// Combines all lanes, in an order that varies by CPU, and leaves the result in each.
  virtual void reduce(VecOp op, Vec value) = 0;
  /// One step in summing the lanes of many vectors at once. It cuts `a` and `b` into runs of
  /// 2 * `half` lanes, and adds each run's upper half to its lower half. `a` becomes its own sums
  /// followed by those of `b`. If `half` is 1 or 2, that happens within each four lanes.
  virtual void add_halves(Vec a, Vec b, std::size_t half) = 0;
  /// Stores the sign bits of one to four vectors, lowest bit first, and junk in the rest of the
  /// last byte. It may overwrite the vectors.
  virtual void store_signs(Mem mem, std::span<const Vec> values) = 0;
  /// These work in place, and equal the functions of the same names in ref/floats.h.
  virtual void at_least(Vec value, Vec bound) = 0;
  virtual void at_most(Vec value, Vec bound) = 0;
  virtual void maximum(Vec value, Vec other) = 0;
  virtual void round_to_float16(Vec value) = 0;

  /// Lane i of `dst` becomes lane `order[i]` of `value`.
  virtual void permute(Vec dst, Vec value, std::span<const std::uint32_t> order) = 0;

  // Vectors of fp64, which have half as many lanes.

  /// Loads `count` floats and widens them. Lanes beyond `count` become zero.
  virtual void load_doubles(Vec dst, Mem mem, FloatType type, std::size_t count) = 0;
  /// sum += a * b, rounded once.
  virtual void fma_doubles(Vec sum, Vec a, Vec b) = 0;

  // Vectors of int32.

  /// Sign-extends a whole vector from elements of 1, 2 or 4 bytes.
  virtual void load_ints(Vec dst, Mem mem, std::size_t element_bytes) = 0;
  /// Shifts in zeros.
  virtual void shift_right(Vec dst, Vec value, unsigned bits) = 0;
  /// Both round to nearest even.
  virtual void ints_to_floats(Vec dst, Vec value) = 0;
  virtual void floats_to_ints(Vec dst, Vec value) = 0;
  /// Rounds one to four vectors of floats to nearest even, and stores the first `count` lanes as
  /// packed unsigned codes of 8, 4 or 2 bits. 8-bit codes saturate; narrower ones must be in range.
  /// It overwrites the vectors.
  virtual void store_codes(Mem mem, std::span<const Vec> values, unsigned bits,
                           std::size_t count) = 0;

 protected:
  struct Target {
    const IsaFacts& isa;
    std::span<const unsigned> gps;
    Gp args;
    Gp stack;
  };
  static constexpr std::size_t kLocals = 24;
  std::size_t frame_bytes() const {
    return 8 * kLocals + isa().vector_registers * lanes() * sizeof(float);
  }

  std::size_t taken_vecs() const { return taken_[kVecs]; }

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
