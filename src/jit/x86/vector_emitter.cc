#include "jit/x86/vector_emitter.h"

#include <bit>

#include "base/checks.h"

namespace quantjit::jit {
namespace {

constexpr int kNearestEven = 0;  // For vcvtps2ph, whatever MXCSR says.

bool is_plain_size(std::size_t bytes) { return bytes >= 4 && std::has_single_bit(bytes); }

asmjit::InstId move_of_size(std::size_t bytes) {
  if (bytes == 4) return x86::Inst::kIdVmovd;
  return bytes == 8 ? x86::Inst::kIdVmovq : x86::Inst::kIdVmovups;
}

}  // namespace

x86::Vec X86Emitter::view(Vec reg, std::size_t bytes) {
  if (bytes > 32) return x86::zmm(reg.id);
  if (bytes > 16) return x86::ymm(reg.id);
  return x86::xmm(reg.id);
}

Vec X86Emitter::lane_constants(const std::function<std::uint32_t(std::uint32_t)>& value) {
  std::vector<std::uint32_t> words(lanes());
  for (std::uint32_t i = 0; i < words.size(); ++i) words[i] = value(i);
  const Vec reg = vec();
  fill(reg, words);
  return reg;
}

// A kernel's stack pointer is 8 bytes off the alignment that a call needs.
void X86Emitter::call(Mem function, Mem words) {
  constexpr std::array kCallerSaved = {x86::rax, x86::rcx, x86::rdx, x86::rsi,
                                       x86::rdi, x86::r8,  x86::r9,  x86::r10};
  const std::size_t bytes = taken_vecs() * vector_bytes() + 8;
  const auto slot = [&](unsigned id) {
    return x86::ptr(x86::rsp, static_cast<std::int32_t>(id * vector_bytes()));
  };
  as_.lea(kScratch, native(words));
  for (const x86::Gpq& reg : kCallerSaved) as_.push(reg);
  as_.sub(x86::rsp, bytes);
  for (unsigned id = 0; id < taken_vecs(); ++id) as_.vmovups(slot(id), full({id}));
  as_.vzeroupper();
  as_.mov(x86::rsi, kScratch);
  as_.call(native(function, 8));
  for (unsigned id = 0; id < taken_vecs(); ++id) as_.vmovups(full({id}), slot(id));
  as_.add(x86::rsp, bytes);
  for (std::size_t i = kCallerSaved.size(); i-- > 0;) as_.pop(kCallerSaved[i]);
}

void X86Emitter::fill(Vec dst, std::span<const std::uint32_t> pattern) {
  if (pattern.size() == 1 && pattern[0] == 0) {
    as_.vxorps(xmm(dst), xmm(dst), xmm(dst));
  } else {
    as_.vmovaps(full(dst), table(pattern));
  }
}

void X86Emitter::load_bytes(Vec dst, Mem mem, std::size_t bytes) {
  if (!is_plain_size(bytes)) return load_odd_size(dst, mem, bytes);
  as_.emit(move_of_size(bytes), view(dst, bytes), native(mem, bytes));
}

void X86Emitter::store_bytes(Mem mem, Vec value, std::size_t bytes) {
  if (!is_plain_size(bytes)) return store_odd_size(mem, value, bytes);
  as_.emit(move_of_size(bytes), native(mem, bytes), view(value, bytes));
}

void X86Emitter::widen_floats(Vec dst, const asmjit::Operand& source, FloatType type) {
  if (type == FloatType::float16) {
    as_.emit(x86::Inst::kIdVcvtph2ps, full(dst), source);
  } else {
    as_.emit(x86::Inst::kIdVpmovzxwd, full(dst), source);
    as_.vpslld(full(dst), full(dst), 16);
  }
}

void X86Emitter::load(Vec dst, Mem mem, FloatType type, std::size_t count) {
  if (type != FloatType::float32 && count == lanes()) return widen_floats(dst, native(mem), type);
  load_bytes(dst, mem, count * size_of(type));
  if (type != FloatType::float32) widen_floats(dst, half(dst), type);
}

void X86Emitter::round_to_bfloat16_bits(Vec value) {
  const Scope scope(*this);
  const Vec sum = vec();
  as_.vpslld(full(sum), full(value), 15);
  as_.vpsrld(full(sum), full(sum), 31);  // The bit that decides a tie.
  as_.vpaddd(full(sum), full(sum), full(value));
  as_.vpaddd(full(sum), full(sum), table(0x7fff));
  mark_nans(sum, value, value);
  as_.vpsrld(full(value), full(sum), 16);
}

void X86Emitter::store(Mem mem, Vec value, FloatType type, std::size_t count) {
  if (type == FloatType::float16) {
    as_.vcvtps2ph(half(value), full(value), kNearestEven);
  } else if (type == FloatType::bfloat16) {
    round_to_bfloat16_bits(value);
    narrow(value, 4);
  }
  store_bytes(mem, value, count * size_of(type));
}

void X86Emitter::broadcast(Vec dst, Mem mem, FloatType type) {
  if (type == FloatType::float32) {
    as_.vbroadcastss(full(dst), native(mem, 4));
  } else {
    as_.vpbroadcastw(half(dst), native(mem, 2));
    widen_floats(dst, half(dst), type);
  }
}

void X86Emitter::broadcast(Vec dst, Gp value) {
  fill(dst, 0.0F);  // The conversion merges into its destination, so would wait for the old value.
  as_.vcvtsi2ss(xmm(dst), xmm(dst), native(value));
  as_.vbroadcastss(full(dst), xmm(dst));
}

void X86Emitter::first_lane(Gp dst, Vec value) { as_.vmovd(native(dst).r32(), xmm(value)); }

Vec X86Emitter::spread(Vec value) {
  if (!value.lane) return value;
  const Vec all = vec();
  if (*value.lane != 0) as_.vpermilps(xmm(all), xmm(value), *value.lane);
  as_.vbroadcastss(full(all), xmm(*value.lane != 0 ? all : value));
  return all;
}

void X86Emitter::copy(Vec dst, Vec value) {
  if (dst.id != value.id) as_.vmovaps(full(dst), full(value));
}

void X86Emitter::apply(VecOp op, Vec dst, Vec a, Vec b) {
  constexpr std::array kInstructions = {
      x86::Inst::kIdVaddps,  x86::Inst::kIdVsubps, x86::Inst::kIdVmulps, x86::Inst::kIdVdivps,
      x86::Inst::kIdVminps,  x86::Inst::kIdVmaxps, x86::Inst::kIdVpaddd, x86::Inst::kIdVpsubd,
      x86::Inst::kIdVpmulld, x86::Inst::kIdVandps, x86::Inst::kIdVxorps, x86::Inst::kIdVsubpd};
  as_.emit(kInstructions[static_cast<std::size_t>(op)], full(dst), full(a), full(b));
}

void X86Emitter::fma(Vec dst, Vec a, Vec b, Vec c) {
  if (dst.id != c.id && (dst.id == a.id || dst.id == b.id)) {
    as_.vfmadd213ps(full(dst), full(dst.id == a.id ? b : a), full(c));
  } else {
    copy(dst, c);
    as_.vfmadd231ps(full(dst), full(a), full(b));
  }
}

void X86Emitter::reduce(VecOp op, Vec value) {
  const Scope scope(*this);
  const Vec other = vec();
  for (std::size_t group = lanes() / 2; group >= 1; group /= 2) {
    if (group >= 4) {
      swap_groups(other, value, group);
    } else {
      as_.vpermilps(full(other), full(value), group == 2 ? 0b01'00'11'10 : 0b10'11'00'01);
    }
    apply(op, value, value, other);
  }
}

void X86Emitter::add_halves(Vec a, Vec b, std::size_t half) {
  const Scope scope(*this);
  const Vec upper = vec();
  if (half == 4 && lanes() == 8) {
    as_.vperm2f128(full(upper), full(a), full(b), 0x31);
    as_.vinsertf128(full(a), full(a), xmm(b), 1);
  } else {
    const asmjit::InstId shuffle = half >= 4 ? x86::Inst::kIdVshuff32x4 : x86::Inst::kIdVshufps;
    const bool takes_pairs = half == 2 || half == 8;
    as_.emit(shuffle, full(upper), full(a), full(b), takes_pairs ? 0b11'10'11'10 : 0b11'01'11'01);
    as_.emit(shuffle, full(a), full(a), full(b), takes_pairs ? 0b01'00'01'00 : 0b10'00'10'00);
  }
  add(a, a, upper);
}

void X86Emitter::store_signs(Mem mem, std::span<const Vec> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (isa().has(kAvx512)) {
      as_.vpmovd2m(x86::k1, full(values[i]));
      as_.kmovw(native(mem + 2 * i, 2), x86::k1);
    } else {
      as_.vmovmskps(kScratch.r32(), full(values[i]));
      as_.mov(native(mem + i, 1), kScratch.r8());
    }
  }
}

// vmaxps and vminps return their second source for a NaN or a tie.
void X86Emitter::at_least(Vec value, Vec bound) { apply(VecOp::max, value, bound, value); }
void X86Emitter::at_most(Vec value, Vec bound) { apply(VecOp::min, value, bound, value); }

void X86Emitter::maximum(Vec value, Vec other) {
  const Scope scope(*this);
  const Vec one_way = vec();
  apply(VecOp::max, one_way, other, value);
  apply(VecOp::max, value, value, other);
  // vmaxps favours its second source, so the two orders disagree only for a NaN or for zeros of
  // both signs. ANDing them picks +0, and the NaN is then put back.
  const Vec both = vec();
  as_.vandps(full(both), full(one_way), full(value));
  mark_nans(both, one_way, value);
  copy(value, both);
}

void X86Emitter::round_to_float16(Vec value) {
  as_.vcvtps2ph(half(value), full(value), kNearestEven);
  as_.vcvtph2ps(full(value), half(value));
}

void X86Emitter::permute(Vec dst, Vec value, std::span<const std::uint32_t> order) {
  const Scope scope(*this);
  const Vec indices = vec();
  fill(indices, order);
  as_.vpermps(full(dst), full(indices), full(value));
}

void X86Emitter::load_doubles(Vec dst, Mem mem, FloatType type, std::size_t count) {
  if (type == FloatType::float32 && 2 * count == lanes()) {
    as_.vcvtps2pd(full(dst), native(mem));
  } else {
    load(dst, mem, type, count);
    as_.vcvtps2pd(full(dst), half(dst));
  }
}

void X86Emitter::fma_doubles(Vec sum, Vec a, Vec b) {
  as_.vfmadd231pd(full(sum), full(a), full(b));
}

void X86Emitter::load_ints(Vec dst, Mem mem, std::size_t element_bytes) {
  if (element_bytes == 4) return load_bytes(dst, mem, vector_bytes());
  as_.emit(element_bytes == 1 ? x86::Inst::kIdVpmovsxbd : x86::Inst::kIdVpmovsxwd, full(dst),
           native(mem));
}

void X86Emitter::shift_right(Vec dst, Vec value, unsigned bits) {
  as_.vpsrld(full(dst), full(value), bits);
}

void X86Emitter::ints_to_floats(Vec dst, Vec value) { as_.vcvtdq2ps(full(dst), full(value)); }
void X86Emitter::floats_to_ints(Vec dst, Vec value) { as_.vcvtps2dq(full(dst), full(value)); }

// Two bytes that each hold a code of `bits` become one that holds both.
void X86Emitter::merge_neighbouring_codes(Vec bytes, unsigned bits) {
  as_.vpmaddubsw(full(bytes), full(bytes), table(0x00010001U * (1U | 0x100U << bits)));
  narrow(bytes, 2);
}

void X86Emitter::store_codes(Mem mem, std::span<const Vec> values, unsigned bits,
                             std::size_t count) {
  const Scope scope(*this);
  for (const Vec value : values) floats_to_ints(value, value);
  const Vec bytes = values[0];
  const auto nth = [&](std::size_t i) { return full(values[std::min(i, values.size() - 1)]); };
  as_.vpackssdw(nth(0), nth(0), nth(1));
  if (values.size() > 2) as_.vpackssdw(nth(2), nth(2), nth(3));
  as_.vpackuswb(nth(0), nth(0), nth(2));
  // Packing works within 128 bits, so each such group now holds four codes of every vector.
  const auto groups = static_cast<std::uint32_t>(lanes() / 4);
  const Vec order = lane_constants([&](std::uint32_t i) { return i % groups * 4 + i / groups; });
  as_.vpermd(full(bytes), full(order), full(bytes));
  for (unsigned width = bits; width < 8; width *= 2) merge_neighbouring_codes(bytes, width);
  store_bytes(mem, bytes, ceil_div(count * bits, 8));
}

}  // namespace quantjit::jit
