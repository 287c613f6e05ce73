#include "jit/neon/scalar_emitter.h"

#include <bit>

namespace quantjit::jit {
namespace {

// x0 holds the arguments, x16 and x17 are scratch, and x18 belongs to the platform.
constexpr std::array<unsigned, 25> kPool = {1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13,
                                            14, 15, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28};
constexpr Gp kAddressScratch{16};
constexpr Gp kValueScratch{17};
constexpr int kSavedBytes = 8 * (10 + 8);  // x19 to x28, and d8 to d15.

bool fits_12_bits(std::int64_t value) { return value >= 0 && value < 4096; }

a64::CondCode condition(Cond cond) {
  constexpr std::array kCodes = {a64::CondCode::kEQ, a64::CondCode::kNE, a64::CondCode::kLO,
                                 a64::CondCode::kLS, a64::CondCode::kHI, a64::CondCode::kHS};
  return kCodes[static_cast<std::size_t>(cond)];
}

a64::Shift shift_for(unsigned scale) {
  return a64::lsl(static_cast<std::uint32_t>(std::countr_zero(scale)));
}

}  // namespace

A64ScalarEmitter::A64ScalarEmitter(const IsaFacts& isa)
    : AsmjitEmitter({isa, kPool, Gp{0}, Gp{a64::Gp::kIdSp}}) {
  as_.embedUInt32(0xd503245f);  // bti c
  // A frame record lets a profiler find the caller, since generated code has no unwind tables.
  as_.stp(a64::x29, a64::x30, a64::ptr_pre(a64::sp, -16));
  as_.add(a64::x29, a64::sp, 0);
  as_.sub(a64::sp, a64::sp, kSavedBytes);
  transfer_callee_saved(true);
  as_.sub(a64::sp, a64::sp, frame_bytes());
}

void A64ScalarEmitter::transfer_callee_saved(bool save) {
  int offset = 0;
  for (unsigned id = 19; id < 29; id += 2, offset += 16) {
    as_.emit(save ? a64::Inst::kIdStp : a64::Inst::kIdLdp, a64::x(id), a64::x(id + 1),
             a64::ptr(a64::sp, offset));
  }
  for (unsigned id = 8; id < 16; id += 2, offset += 16) {
    as_.emit(save ? a64::Inst::kIdStp_v : a64::Inst::kIdLdp_v, a64::d(id), a64::d(id + 1),
             a64::ptr(a64::sp, offset));
  }
}

void A64ScalarEmitter::ret(Operand value) {
  mov(Gp{0}, value);
  as_.add(a64::sp, a64::sp, frame_bytes());
  transfer_callee_saved(false);
  as_.add(a64::sp, a64::sp, kSavedBytes);
  as_.ldp(a64::x29, a64::x30, a64::ptr_post(a64::sp, 16));
  as_.ret(a64::x30);
}

void A64ScalarEmitter::add_constant(const a64::Gp& dst, const a64::Gp& base, std::int64_t amount) {
  if (fits_12_bits(amount)) {
    as_.add(dst, base, amount);
  } else if (amount < 0 && amount > -4096) {
    as_.sub(dst, base, -amount);
  } else {
    as_.mov(native(kValueScratch), amount);
    as_.add(dst, base, native(kValueScratch));
  }
}

void A64ScalarEmitter::address(Gp dst, Mem mem) {
  if (mem.index) as_.add(native(dst), native(mem.base), native(*mem.index), shift_for(mem.scale));
  if (mem.index && mem.offset == 0) return;
  add_constant(native(dst), native(mem.index ? dst : mem.base), mem.offset);
}

a64::Mem A64ScalarEmitter::bare(Mem mem) {
  if (!mem.index && mem.offset == 0) return a64::ptr(native(mem.base));
  address(kAddressScratch, mem);
  return a64::ptr(native(kAddressScratch));
}

a64::Mem A64ScalarEmitter::native(Mem mem, std::size_t bytes) {
  if (mem.index && mem.offset == 0 && (mem.scale == 1 || mem.scale == bytes)) {
    return a64::ptr(native(mem.base), native(*mem.index), shift_for(mem.scale));
  }
  const auto size = static_cast<std::int64_t>(bytes);
  const bool scaled = mem.offset % size == 0 && fits_12_bits(mem.offset / size);
  const bool unscaled = mem.offset >= -256 && mem.offset < 256;  // asmjit picks ldur or stur.
  if (!scaled && !unscaled) return bare(mem);
  if (mem.index) address(kAddressScratch, at(mem.base, *mem.index, mem.scale));
  return a64::ptr(native(mem.index ? kAddressScratch : mem.base),
                  static_cast<std::int32_t>(mem.offset));
}

a64::Gp A64ScalarEmitter::in_register(Operand value) {
  if (value.reg) return native(*value.reg);
  mov(kValueScratch, value);
  return native(kValueScratch);
}

void A64ScalarEmitter::jump(Label target) { as_.b(native(target)); }

void A64ScalarEmitter::jump_if(Gp a, Cond cond, Operand b, Label target) {
  if (b.is_constant() && fits_12_bits(b.constant)) {
    as_.cmp(native(a), b.constant);
  } else {
    as_.cmp(native(a), in_register(b));
  }
  as_.b(condition(cond), native(target));
}

void A64ScalarEmitter::mov(Gp dst, Operand value) {
  if (value.mem) return load(dst, *value.mem, IndexType::int64);
  if (value.reg) {
    as_.mov(native(dst), native(*value.reg));
  } else {
    as_.mov(native(dst), value.constant);
  }
}

void A64ScalarEmitter::apply(IntOp op, Gp dst, Operand value) {
  const a64::Gp reg = native(dst);
  if (value.is_constant() && (op == IntOp::add || op == IntOp::sub)) {
    return add_constant(reg, reg, op == IntOp::add ? value.constant : -value.constant);
  }
  const bool is_shift = op == IntOp::shift_right;
  const a64::Gp other = is_shift ? reg : in_register(value);
  switch (op) {
    case IntOp::add: as_.add(reg, reg, other); break;
    case IntOp::sub: as_.sub(reg, reg, other); break;
    case IntOp::mul: as_.mul(reg, reg, other); break;
    case IntOp::bit_and: as_.and_(reg, reg, other); break;
    case IntOp::min:
      as_.cmp(reg, other);
      as_.csel(reg, reg, other, a64::CondCode::kLO);
      break;
    case IntOp::mul_high: as_.umulh(reg, reg, other); break;
    case IntOp::shift_right: as_.lsr(reg, reg, value.constant); break;
  }
}

Mem A64ScalarEmitter::hoist_address(Mem mem) {
  const Gp sum = gp();
  address(sum, mem);
  return at(sum);
}

void A64ScalarEmitter::load(Gp dst, Mem mem, IndexType type) {
  if (type == IndexType::int32) {
    as_.ldrsw(native(dst), native(mem, 4));
  } else {
    as_.ldr(native(dst), native(mem, 8));
  }
}

void A64ScalarEmitter::store(Mem mem, Gp value) { as_.str(native(value), native(mem, 8)); }

void A64ScalarEmitter::add(Mem mem, int amount) {
  const a64::Mem word = native(mem, 8);
  const a64::Gp value = native(kValueScratch);
  as_.ldr(value, word);
  add_constant(value, value, amount);
  as_.str(value, word);
}

// asmjit lacks prfm and prfum. Both are encoded here, with the hint PLDL1KEEP or PLDL2KEEP.
void A64ScalarEmitter::prefetch(Mem mem, CacheLevel level) {
  const a64::Mem target = mem.index ? bare(mem) : native(mem, 8);
  const auto offset = static_cast<std::uint32_t>(target.offsetLo32());
  const bool scaled = target.offsetLo32() >= 0 && offset % 8 == 0;
  as_.embedUInt32((scaled ? 0xf9800000 | offset / 8 << 10 : 0xf8800000 | (offset & 0x1ff) << 12) |
                  target.baseId() << 5 | (level == CacheLevel::l1 ? 0U : 2U));
}

}  // namespace quantjit::jit
