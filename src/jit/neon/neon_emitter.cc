// Vector instructions with immediates are avoided (shifts aside): asmjit mis-encodes some of them.
#include "jit/neon/neon_emitter.h"

#include <bit>

#include "base/checks.h"

namespace quantjit::jit {

a64::Vec NeonEmitter::scalar_view(Vec reg, std::size_t bytes) {
  switch (bytes) {
    case 1: return v(reg).b();
    case 2: return v(reg).h();
    case 4: return v(reg).s();
    case 8: return v(reg).d();
    default: return v(reg);
  }
}

a64::Vec NeonEmitter::element_view(Vec reg, std::size_t offset, std::size_t bytes) {
  const auto index = static_cast<std::uint32_t>(offset / bytes);
  if (bytes == 1) return v(reg).b(index);
  return bytes == 2 ? v(reg).h(index) : v(reg).s(index);
}

void NeonEmitter::call(Mem function, Mem words) {
  constexpr unsigned kCallerSaved = 16;
  constexpr Gp kWords{17};
  const std::size_t bytes = std::size_t{8} * kCallerSaved + 16 * taken_vecs();
  const auto transfer = [&](bool saves) {
    int offset = 0;
    for (unsigned id = 0; id < kCallerSaved; id += 2, offset += 16) {
      as_.emit(saves ? a64::Inst::kIdStp : a64::Inst::kIdLdp, a64::x(id), a64::x(id + 1),
               a64::ptr(a64::sp, offset));
    }
    for (unsigned id = 0; id < taken_vecs(); ++id, offset += 16)
      as_.emit(saves ? a64::Inst::kIdStr_v : a64::Inst::kIdLdr_v, v({id}),
               a64::ptr(a64::sp, offset));
  };
  address(kWords, words);
  as_.sub(a64::sp, a64::sp, bytes);
  transfer(true);
  mov(Gp{1}, kWords);
  mov(kWords, function);
  as_.blr(native(kWords));
  transfer(false);
  as_.add(a64::sp, a64::sp, bytes);
}

void NeonEmitter::fill(Vec dst, std::span<const std::uint32_t> pattern) {
  if (pattern.size() == 1 && pattern[0] == 0) {
    as_.embedUInt32(0x6f00e400 | v(dst).id());  // movi dst.2d, #0
  } else {
    as_.ldr(v(dst), a64::ptr(pooled(pattern)));
  }
}

Vec NeonEmitter::byte_constants(const std::function<unsigned(unsigned)>& value) {
  std::array<std::uint8_t, 16> bytes{};
  for (unsigned i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::uint8_t>(value(i));
  const Vec reg = vec();
  fill(reg, std::bit_cast<std::array<std::uint32_t, 4>>(bytes));
  return reg;
}

void NeonEmitter::move_bytes(bool is_load, Vec reg, Mem mem, std::size_t bytes) {
  std::size_t offset = std::bit_floor(bytes);
  as_.emit(is_load ? a64::Inst::kIdLdr_v : a64::Inst::kIdStr_v, scalar_view(reg, offset),
           native(mem, offset));
  while (offset < bytes) {
    const std::size_t size = std::bit_floor(bytes - offset);
    as_.emit(is_load ? a64::Inst::kIdLd1_v : a64::Inst::kIdSt1_v, element_view(reg, offset, size),
             bare(mem + offset));
    offset += size;
  }
}

void NeonEmitter::load_bytes(Vec dst, Mem mem, std::size_t bytes) {
  move_bytes(true, dst, mem, bytes);
}

void NeonEmitter::store_bytes(Mem mem, Vec value, std::size_t bytes) {
  move_bytes(false, value, mem, bytes);
}

void NeonEmitter::widen_floats(Vec value, FloatType type) {
  if (type == FloatType::float16) as_.fcvtl(s4(value), v(value).h4());
  if (type == FloatType::bfloat16) as_.shll(s4(value), v(value).h4(), 16);
}

void NeonEmitter::load(Vec dst, Mem mem, FloatType type, std::size_t count) {
  load_bytes(dst, mem, count * size_of(type));
  widen_floats(dst, type);
}

void NeonEmitter::narrow_to_bfloat16(Vec value) {
  const Scope scope(*this);
  const Vec sum = vec();
  const Vec other = vec();
  fill(sum, std::array<std::uint32_t, 1>{0x7fff});
  as_.add(s4(sum), s4(sum), s4(value));
  as_.shl(s4(other), s4(value), 15);
  as_.usra(s4(sum), s4(other), 31);  // The bit that decides a tie.
  as_.fcmeq(s4(other), s4(value), s4(value));
  as_.orn(b16(sum), b16(sum), b16(other));  // All ones, where NaN.
  as_.uzp2(v(value).h8(), v(sum).h8(), v(sum).h8());
}

void NeonEmitter::store(Mem mem, Vec value, FloatType type, std::size_t count) {
  if (type == FloatType::float16) as_.fcvtn(v(value).h4(), s4(value));
  if (type == FloatType::bfloat16) narrow_to_bfloat16(value);
  store_bytes(mem, value, count * size_of(type));
}

void NeonEmitter::broadcast(Vec dst, Mem mem, FloatType type) {
  as_.ld1r(type == FloatType::float32 ? s4(dst) : v(dst).h8(), bare(mem));
  widen_floats(dst, type);
}

void NeonEmitter::broadcast(Vec dst, Gp value) {
  as_.scvtf(v(dst).s(), native(value));
  as_.dup(s4(dst), v(dst).s(0));
}

void NeonEmitter::first_lane(Gp dst, Vec value) { as_.umov(a64::w(dst.id), v(value).s(0)); }

Vec NeonEmitter::spread(Vec value) {
  if (!value.lane) return value;
  const Vec all = vec();
  as_.dup(s4(all), multiplier(value));
  return all;
}

void NeonEmitter::copy(Vec dst, Vec value) {
  if (dst.id != value.id) as_.mov(b16(dst), b16(value));
}

void NeonEmitter::apply(VecOp op, Vec dst, Vec a, Vec b) {
  if (op == VecOp::and_bits || op == VecOp::xor_bits) {
    as_.emit(op == VecOp::and_bits ? a64::Inst::kIdAnd_v : a64::Inst::kIdEor_v, b16(dst), b16(a),
             b16(b));
    return;
  }
  if (op == VecOp::sub_doubles) {
    as_.fsub(v(dst).d2(), v(a).d2(), v(b).d2());
    return;
  }
  constexpr std::array kInstructions = {
      a64::Inst::kIdFadd_v, a64::Inst::kIdFsub_v, a64::Inst::kIdFmul_v,
      a64::Inst::kIdFdiv_v, a64::Inst::kIdFmin_v, a64::Inst::kIdFmax_v,
      a64::Inst::kIdAdd_v,  a64::Inst::kIdSub_v,  a64::Inst::kIdMul_v};
  as_.emit(kInstructions[static_cast<std::size_t>(op)], s4(dst), s4(a), multiplier(b));
}

void NeonEmitter::fma(Vec dst, Vec a, Vec b, Vec c) {
  const Scope scope(*this);
  const bool overwrites_factor = dst.id != c.id && (dst.id == a.id || dst.id == b.id);
  const Vec sum = overwrites_factor ? vec() : dst;
  copy(sum, c);
  as_.fmla(s4(sum), s4(a), multiplier(b));
  copy(dst, sum);
}

void NeonEmitter::reduce(VecOp op, Vec value) {
  const Scope scope(*this);
  const Vec other = vec();
  as_.ext(b16(other), b16(value), b16(value), 8);
  apply(op, value, value, other);
  as_.rev64(s4(other), s4(value));
  apply(op, value, value, other);
}

void NeonEmitter::add_halves(Vec a, Vec b, std::size_t half) {
  if (half == 1) return static_cast<void>(as_.faddp(s4(a), s4(a), s4(b)));
  const Scope scope(*this);
  const Vec upper = vec();
  as_.zip2(v(upper).d2(), v(a).d2(), v(b).d2());
  as_.zip1(v(a).d2(), v(a).d2(), v(b).d2());
  add(a, a, upper);
}

// Gathers each lane's top byte, turns its sign into the lane's own bit, and adds up each eight.
void NeonEmitter::store_signs(Mem mem, std::span<const Vec> values) {
  const Scope scope(*this);
  const auto nth = [&](std::size_t i) { return values[std::min(i, values.size() - 1)]; };
  const Vec signs = values[0];
  for (std::size_t i = 0; i < values.size(); i += 2)
    as_.uzp2(v(nth(i)).h8(), v(nth(i)).h8(), v(nth(i + 1)).h8());
  as_.uzp2(b16(signs), b16(signs), b16(nth(2)));
  as_.sshr(b16(signs), b16(signs), 7);
  apply(VecOp::and_bits, signs, signs, byte_constants([](unsigned i) { return 1U << i % 8; }));
  for (int step = 0; step < 3; ++step) as_.addp(b16(signs), b16(signs), b16(signs));
  store_bytes(mem, signs, ceil_div(values.size(), 2));
}

// fmax and fmin would order zeros by their sign, which x86 cannot do as cheaply.
void NeonEmitter::replace_where_greater(Vec value, Vec bound, Vec a, Vec b) {
  const Scope scope(*this);
  const Vec mask = vec();
  as_.fcmgt(s4(mask), s4(a), s4(b));
  as_.bit(b16(value), b16(bound), b16(mask));
}

void NeonEmitter::at_least(Vec value, Vec bound) {
  replace_where_greater(value, bound, bound, value);
}

void NeonEmitter::at_most(Vec value, Vec bound) {
  replace_where_greater(value, bound, value, bound);
}

void NeonEmitter::maximum(Vec value, Vec other) { apply(VecOp::max, value, value, other); }

void NeonEmitter::round_to_float16(Vec value) {
  as_.fcvtn(v(value).h4(), s4(value));
  widen_floats(value, FloatType::float16);
}

void NeonEmitter::permute(Vec dst, Vec value, std::span<const std::uint32_t> order) {
  const Scope scope(*this);
  const Vec indices = byte_constants([&](unsigned i) { return 4 * order[i / 4] + i % 4; });
  as_.tbl(b16(dst), b16(value), b16(indices));
}

void NeonEmitter::load_doubles(Vec dst, Mem mem, FloatType type, std::size_t count) {
  load(dst, mem, type, count);
  as_.fcvtl(v(dst).d2(), v(dst).s2());
}

void NeonEmitter::fma_doubles(Vec sum, Vec a, Vec b) {
  as_.fmla(v(sum).d2(), v(a).d2(), v(b).d2());
}

void NeonEmitter::load_ints(Vec dst, Mem mem, std::size_t element_bytes) {
  load_bytes(dst, mem, lanes() * element_bytes);
  if (element_bytes == 1) as_.sshll(v(dst).h8(), v(dst).b8(), 0);
  if (element_bytes <= 2) as_.sshll(s4(dst), v(dst).h4(), 0);
}

void NeonEmitter::shift_right(Vec dst, Vec value, unsigned bits) {
  as_.ushr(s4(dst), s4(value), bits);
}

void NeonEmitter::ints_to_floats(Vec dst, Vec value) { as_.scvtf(s4(dst), s4(value)); }
void NeonEmitter::floats_to_ints(Vec dst, Vec value) { as_.fcvtns(s4(dst), s4(value)); }

Vec NeonEmitter::pack_bytes(std::span<const Vec> values) {
  for (const Vec value : values) floats_to_ints(value, value);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i % 2 == 0) {
      as_.sqxtn(v(values[i]).h4(), s4(values[i]));
    } else {
      as_.sqxtn2(v(values[i - 1]).h8(), s4(values[i]));
    }
  }
  as_.sqxtun(v(values[0]).b8(), v(values[0]).h8());
  if (values.size() > 2) as_.sqxtun2(b16(values[0]), v(values[2]).h8());
  return values[0];
}

void NeonEmitter::store_codes(Mem mem, std::span<const Vec> values, unsigned bits,
                              std::size_t count) {
  const Vec bytes = pack_bytes(values);
  for (unsigned width = bits; width < 8; width *= 2) {  // Merges neighbouring codes.
    as_.usra(v(bytes).h8(), v(bytes).h8(), 8 - width);
    as_.uzp1(b16(bytes), b16(bytes), b16(bytes));
  }
  store_bytes(mem, bytes, ceil_div(count * bits, 8));
}

}  // namespace quantjit::jit
