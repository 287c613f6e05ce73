// The x86-64 calling convention, control flow and integer operations.
#pragma once

#include <asmjit/x86.h>

#include "jit/asmjit_emitter.h"

namespace quantjit::jit {

namespace x86 = asmjit::x86;

class X86ScalarEmitter : public AsmjitEmitter<x86::Assembler> {
 public:
  using Emitter::add;
  using Emitter::apply;
  using Emitter::load;
  using Emitter::prefetch;
  using Emitter::store;

  Operand hoist(Operand value) override { return value; }
  void jump(Label target) override;
  void jump_if(Gp a, Cond cond, Operand b, Label target) override;
  void ret(Operand value) override;
  void mov(Gp dst, Operand value) override;
  void apply(IntOp op, Gp dst, Operand value) override;
  Mem hoist_address(Mem mem) override { return mem; }
  void address(Gp dst, Mem mem) override;
  void load(Gp dst, Mem mem, IndexType type) override;
  void store(Mem mem, Gp value) override;
  void add(Mem mem, int amount) override;
  void prefetch(Mem mem, CacheLevel level) override;

  /// No pool holds this register, so any single operation may overwrite it.
  static constexpr x86::Gpq kScratch = x86::r11;

  using AsmjitEmitter::native;
  static x86::Gp native(Gp reg) { return x86::gpq(reg.id); }
  static x86::Mem native(Mem mem, std::size_t bytes = 0);

 protected:
  explicit X86ScalarEmitter(const IsaFacts& isa);

 private:
  asmjit::Operand source(Operand value, bool allow_immediate = true);
  void multiply_high(const x86::Gp& reg, const asmjit::Operand& word);
};

}  // namespace quantjit::jit
