#include "jit/x86/scalar_emitter.h"

#include <bit>
#include <utility>

namespace quantjit::jit {
namespace {

using Id = x86::Gp;
// rdi holds the arguments, and r11 is the scratch register. rbp is a frame pointer, by which a
// profiler finds the caller, since generated code has no unwind tables.
constexpr std::array<unsigned, 12> kPool = {Id::kIdAx,  Id::kIdCx,  Id::kIdDx,  Id::kIdSi,
                                            Id::kIdBx,  Id::kIdR8,  Id::kIdR9,  Id::kIdR10,
                                            Id::kIdR12, Id::kIdR13, Id::kIdR14, Id::kIdR15};
constexpr std::array kCalleeSaved = {x86::rbx, x86::r12, x86::r13, x86::r14, x86::r15};

x86::CondCode condition(Cond cond) {
  constexpr std::array kCodes = {x86::CondCode::kE,  x86::CondCode::kNE, x86::CondCode::kB,
                                 x86::CondCode::kBE, x86::CondCode::kA,  x86::CondCode::kAE};
  return kCodes[static_cast<std::size_t>(cond)];
}

}  // namespace

X86ScalarEmitter::X86ScalarEmitter(const IsaFacts& isa)
    : AsmjitEmitter({isa, kPool, Gp{Id::kIdDi}, Gp{Id::kIdSp}}) {
  as_.addDiagnosticOptions(asmjit::DiagnosticOptions::kValidateAssembler);
  as_.addEncodingOptions(asmjit::EncodingOptions::kOptimizedAlign);
  as_.endbr64();
  as_.push(x86::rbp);
  as_.mov(x86::rbp, x86::rsp);
  for (const auto& reg : kCalleeSaved) as_.push(reg);
  as_.sub(x86::rsp, frame_bytes());
}

void X86ScalarEmitter::ret(Operand value) {
  mov(Gp{Id::kIdAx}, value);
  as_.vzeroupper();
  as_.add(x86::rsp, frame_bytes());
  for (std::size_t i = kCalleeSaved.size(); i-- > 0;) as_.pop(kCalleeSaved[i]);
  as_.pop(x86::rbp);
  as_.ret();
}

x86::Mem X86ScalarEmitter::native(Mem mem, std::size_t bytes) {
  if (!std::in_range<std::int32_t>(mem.offset)) fail(StatusCode::internal, "an offset overflows");
  const auto offset = static_cast<std::int32_t>(mem.offset);
  const auto size = static_cast<std::uint32_t>(bytes);
  if (!mem.index) return x86::ptr(native(mem.base), offset, size);
  const auto shift = static_cast<std::uint32_t>(std::countr_zero(mem.scale));
  return x86::ptr(native(mem.base), native(*mem.index), shift, offset, size);
}

asmjit::Operand X86ScalarEmitter::source(Operand value, bool allow_immediate) {
  if (value.reg) return native(*value.reg);
  if (value.mem) return native(*value.mem, 8);
  if (allow_immediate && std::in_range<std::int32_t>(value.constant)) {
    return asmjit::imm(value.constant);
  }
  as_.mov(kScratch, value.constant);
  return kScratch;
}

void X86ScalarEmitter::jump(Label target) { as_.jmp(native(target)); }

void X86ScalarEmitter::jump_if(Gp a, Cond cond, Operand b, Label target) {
  as_.emit(x86::Inst::kIdCmp, native(a), source(b));
  as_.j(condition(cond), native(target));
}

void X86ScalarEmitter::mov(Gp dst, Operand value) {
  as_.emit(x86::Inst::kIdMov, native(dst), source(value));
}

void X86ScalarEmitter::apply(IntOp op, Gp dst, Operand value) {
  const x86::Gp reg = native(dst);
  const asmjit::Operand other = source(value, op != IntOp::min);
  switch (op) {
    case IntOp::add: as_.emit(x86::Inst::kIdAdd, reg, other); break;
    case IntOp::sub: as_.emit(x86::Inst::kIdSub, reg, other); break;
    case IntOp::bit_and: as_.emit(x86::Inst::kIdAnd, reg, other); break;
    case IntOp::mul:
      if (other.isImm()) {
        as_.emit(x86::Inst::kIdImul, reg, reg, other);
      } else {
        as_.emit(x86::Inst::kIdImul, reg, other);
      }
      break;
    case IntOp::min:
      as_.emit(x86::Inst::kIdCmp, reg, other);
      as_.emit(x86::Inst::kIdCmovae, reg, other);
      break;
    case IntOp::mul_high: multiply_high(reg, other); break;
    case IntOp::shift_right: as_.emit(x86::Inst::kIdShr, reg, other); break;
  }
}

// mul takes rax and writes both rax and rdx. The freer mulx is not part of AVX2.
void X86ScalarEmitter::multiply_high(const x86::Gp& reg, const asmjit::Operand& word) {
  if (!word.isMem()) fail(StatusCode::internal, "mul_high needs a word of memory");
  const bool in_rdx = reg == x86::rdx;
  if (!in_rdx) as_.xchg(x86::rdx, reg);
  as_.mov(kScratch, x86::rax);
  as_.mov(x86::rax, x86::rdx);
  as_.emit(x86::Inst::kIdMul, x86::rdx, x86::rax, word);
  as_.mov(x86::rax, kScratch);
  if (!in_rdx) as_.xchg(x86::rdx, reg);
}

void X86ScalarEmitter::address(Gp dst, Mem mem) { as_.lea(native(dst), native(mem)); }

void X86ScalarEmitter::load(Gp dst, Mem mem, IndexType type) {
  if (type == IndexType::int32) {
    as_.movsxd(native(dst), native(mem, 4));
  } else {
    as_.mov(native(dst), native(mem, 8));
  }
}

void X86ScalarEmitter::store(Mem mem, Gp value) { as_.mov(native(mem, 8), native(value)); }

void X86ScalarEmitter::add(Mem mem, int amount) { as_.add(native(mem, 8), amount); }

void X86ScalarEmitter::prefetch(Mem mem, CacheLevel level) {
  as_.emit(level == CacheLevel::l1 ? x86::Inst::kIdPrefetcht0 : x86::Inst::kIdPrefetcht1,
           native(mem));
}

}  // namespace quantjit::jit
