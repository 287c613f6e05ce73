// The AArch64 calling convention, control flow, addressing and integer operations.
#pragma once

#include <asmjit/a64.h>

#include "jit/asmjit_emitter.h"

namespace quantjit::jit {

namespace a64 = asmjit::a64;

class A64ScalarEmitter : public AsmjitEmitter<a64::Assembler> {
 public:
  using Emitter::add;
  using Emitter::apply;
  using Emitter::load;
  using Emitter::prefetch;
  using Emitter::store;

  Operand hoist(Operand value) override { return gp(value); }
  void jump(Label target) override;
  void jump_if(Gp a, Cond cond, Operand b, Label target) override;
  void ret(Operand value) override;
  void mov(Gp dst, Operand value) override;
  void apply(IntOp op, Gp dst, Operand value) override;
  Mem hoist_address(Mem mem) override;
  void address(Gp dst, Mem mem) override;
  void load(Gp dst, Mem mem, IndexType type) override;
  void store(Mem mem, Gp value) override;
  void add(Mem mem, int amount) override;
  void prefetch(Mem mem, CacheLevel level) override;

  using AsmjitEmitter::native;
  static a64::Gp native(Gp reg) { return a64::x(reg.id); }
  /// An operand for an access of this size. It may use a scratch register, so use it at once.
  a64::Mem native(Mem mem, std::size_t bytes);
  /// The same, for the instructions that take neither offset nor index.
  a64::Mem bare(Mem mem);

 protected:
  explicit A64ScalarEmitter(const IsaFacts& isa);

 private:
  a64::Gp in_register(Operand value);
  void add_constant(const a64::Gp& dst, const a64::Gp& base, std::int64_t amount);
  void transfer_callee_saved(bool save);
};

}  // namespace quantjit::jit
