// The emitters' own contract. asmjit does not validate AArch64 operands, so each operation also
// runs on even, odd and high registers.
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "jit/code_memory.h"
#include "jit/target.h"
#include "ref/floats.h"
#include "support/expect.h"
#include "support/fuzz.h"
#include "support/isas.h"

// Calls kernel(args) with a pattern in each callee-saved register, and returns the OR of the bits
// that changed.
extern "C" std::uint64_t changed_callee_saved_bits(const void* args, const void* kernel);
#ifdef __x86_64__
asm(R"(
  .pushsection .text
changed_callee_saved_bits:
  .irp r, rbx, rbp, r12, r13, r14, r15
  push %\r
  mov $0x5eed, %\r
  .endr
  push %rax
  call *%rsi
  pop %rax
  xor %eax, %eax
  .irp r, r15, r14, r13, r12, rbp, rbx
  xor $0x5eed, %\r
  or %\r, %rax
  pop %\r
  .endr
  ret
  .popsection
)");
#else
asm(R"(
  .pushsection .text
  .balign 4
changed_callee_saved_bits:
  .irp r, x30, x19, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29, d8, d9, d10, d11, d12, d13, d14, d15
  str \r, [sp, #-16]!
  .endr
  .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
  mov x\n, #(0x5e00 + \n)
  .endr
  .irp n, 8, 9, 10, 11, 12, 13, 14, 15
  fmov d\n, x19
  .endr
  blr x1
  mov x0, #0
  .irp n, 8, 9, 10, 11, 12, 13, 14, 15
  fmov x1, d\n
  eor x1, x1, x19
  orr x0, x0, x1
  .endr
  .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29
  mov x1, #(0x5e00 + \n)
  eor x1, x1, x\n
  orr x0, x0, x1
  .endr
  .irp r, d15, d14, d13, d12, d11, d10, d9, d8, x29, x28, x27, x26, x25, x24, x23, x22, x21, x20, x19, x30
  ldr \r, [sp], #16
  .endr
  ret
  .popsection
)");
#endif

namespace quantjit::test {
namespace {

using jit::Emitter;
using jit::Gp;
using jit::Vec;

QUANTJIT_PER_ISA(EmitterTest, generated_only(tested_base_isas()));

jit::Kernel compile(const std::function<jit::Operand(Emitter&)>& body) {
  const auto emitter = jit::make_emitter(PerIsa::GetParam());
  emitter->ret(body(*emitter));
  jit::CodeArena arena;
  return {emitter->finish().bytes, arena};
}

/// How far the address that `call` returns is from this function's frame.
#ifdef __clang__
[[clang::no_sanitize("function")]]
#endif
[[gnu::noinline]] std::ptrdiff_t
frame_seen_by(void* (*call)()) {
  return static_cast<char*>(call()) - static_cast<char*>(__builtin_frame_address(0));
}

TEST_P(EmitterTest, PreservesCalleeSavedRegisters) {
  const jit::Kernel kernel = compile([](Emitter& e) {
    const Gp first = e.gp(-1);
    while (e.free_gps() != 0) e.gp(-1);
    while (e.free_vecs() != 0) e.constant(-1.0F);
    for (int slot = 0; slot < 16; ++slot) e.store(e.local(), first);
    e.add(first, std::int64_t{1} << 40);  // So wide a constant needs the scratch register.
    return first;
  });
  EXPECT_EQ(changed_callee_saved_bits(nullptr, kernel.address()), 0U);
}

// A profiler follows the frame pointer to a record of the caller's frame and the return address.
TEST_P(EmitterTest, KeepsAFramePointer) {
  const jit::Kernel kernel = compile([](Emitter& e) {
    const Gp frame_pointer{e.isa().has(kNeon) ? 29U : 5U};
    const Gp callers_frame = e.gp();
    while (e.free_gps() != 0) e.gp(-1);
    e.mov(callers_frame, jit::at(frame_pointer));
    return callers_frame;
  });
  const auto call = reinterpret_cast<void* (*)()>(const_cast<void*>(kernel.address()));
  EXPECT_EQ(frame_seen_by(call), 0);
}

TEST_P(EmitterTest, FailsRatherThanSpills) {
  const auto too_many = [](Emitter& e) -> jit::Operand {
    e.vecs(facts_of(GetParam()).vector_registers + 1);
    return 0;
  };
  EXPECT_TRUE(
      fails_with(guarded([&] { compile(too_many); }), "ran out of vector", StatusCode::internal));
}

TEST_P(EmitterTest, ComputesInEveryIntegerRegister) {
  const std::array<std::int64_t, 4> words = {-7, 1000, 0, 3};
  for (std::size_t taken = 0; taken + 2 <= jit::make_emitter(GetParam())->free_gps(); ++taken) {
    const jit::Kernel kernel = compile([&](Emitter& e) {
      for (std::size_t i = 0; i < taken; ++i) e.gp();
      const Gp value = e.gp();
      const Gp other = e.gp(3);
      e.load(value, e.arg(0), IndexType::int32);
      e.apply(jit::IntOp::mul, value, -5000);
      e.add(value, other);
      e.apply(jit::IntOp::min, value, 1 << 20);
      e.sub(value, e.arg(8));
      e.load(other, at(e.arg(0).base, other, 8), IndexType::int64);
      e.address(value, at(value, other, 4) + 100'000);
      e.apply(jit::IntOp::bit_and, value, ~1);
      for (const int offset : {0, 7, 64, 263, -8, 40'000}) e.prefetch(at(value) + offset);
      return value;
    });
    EXPECT_EQ(kernel(words.data()), 134'014U) << taken;
  }
}

// An offset's encoding changes at these limits, some of which count bytes and some whole operands.
TEST_P(EmitterTest, LoadsAtOffsetsAroundTheLimitOfEachEncoding) {
  std::vector<std::uint8_t> bytes(50'000);
  Random random(1);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random.bits());
  const std::uint8_t* base = bytes.data() + 5000;
  for (const int limit : {-4096, -256, -128, 0, 128, 256, 4096, 8 * 4096}) {
    for (int offset = limit - 8; offset <= limit + 8; ++offset) {
      const jit::Kernel kernel = compile([&](Emitter& e) {
        const Gp word = e.gp();
        e.load(word, e.arg(0) + offset, IndexType::int64);
        return word;
      });
      std::uint64_t expected = 0;
      std::memcpy(&expected, base + offset, sizeof expected);
      EXPECT_EQ(kernel(base), expected) << offset;
    }
  }
}

struct VectorOp {
  const char* name;
  void (*emit)(Emitter&, Vec, Vec);  ///< Leaves its result in the first register.
  float (*scalar)(float, float);
};

const std::array<VectorOp, 9> kVectorOps = {{
    {"add", [](Emitter& e, Vec a, Vec b) { e.add(a, a, b); },
     [](float a, float b) { return a + b; }},
    {"sub", [](Emitter& e, Vec a, Vec b) { e.sub(a, b, a); },
     [](float a, float b) { return b - a; }},
    {"mul", [](Emitter& e, Vec a, Vec b) { e.mul(a, a, b); },
     [](float a, float b) { return a * b; }},
    {"div", [](Emitter& e, Vec a, Vec b) { e.div(a, a, b); },
     [](float a, float b) { return a / b; }},
    {"fma", [](Emitter& e, Vec a, Vec b) { e.fma(a, a, b, b); },
     [](float a, float b) { return std::fma(a, b, b); }},
    {"at_least", [](Emitter& e, Vec a, Vec b) { e.at_least(a, b); }, ref::at_least},
    {"at_most", [](Emitter& e, Vec a, Vec b) { e.at_most(a, b); }, ref::at_most},
    {"maximum", [](Emitter& e, Vec a, Vec b) { e.maximum(a, b); }, ref::maximum},
    {"round", [](Emitter& e, Vec a, Vec /*b*/) { e.round_to_float16(a); },
     [](float a, float /*b*/) { return ref::round_to(FloatType::float16, a); }},
}};

TEST_P(EmitterTest, ComputesInEveryVectorRegister) {
  struct Args {
    std::array<float, 16> a, b, out;
  };
  const auto target = jit::make_emitter(GetParam());
  Random random(1);
  for (const VectorOp& op : kVectorOps) {
    for (std::size_t taken = 0; taken + 5 <= target->free_vecs(); ++taken) {
      const FloatType type = enumerators<FloatType>()[taken % kSpellings<FloatType>.size()];
      const std::size_t count = target->lanes() - taken % target->lanes();
      const jit::Kernel kernel = compile([&](Emitter& e) {
        e.vecs(taken);
        const Vec a = e.vec();
        const Vec b = e.vec();
        e.load(a, e.arg(offsetof(Args, a)), FloatType::float32, count);
        e.load(b, e.arg(offsetof(Args, b)), FloatType::float32, count);
        op.emit(e, a, b);
        e.store(e.arg(offsetof(Args, out)), a, type, count);
        return 0;
      });
      for (int round = 0; round < 20; ++round) {
        Args args{};
        std::array<float, 16> expected{};
        for (std::size_t i = 0; i < count; ++i) {
          args.a[i] = random.one_in(2) ? random.awkward_float() : random.gaussian();
          args.b[i] = random.one_in(2) ? random.awkward_float() : random.gaussian();
          ref::store_float(expected.data(), type, i, op.scalar(args.a[i], args.b[i]));
        }
        kernel(&args);
        ASSERT_TRUE(same_bits({args.out.data(), 16, type}, {expected.data(), 16, type}))
            << op.name << " from register " << taken;
      }
    }
  }
}

TEST_P(EmitterTest, KeepsNansOfAnyPayloadInBfloat16) {
  for (const std::uint32_t nan : {0x7f800001U, 0x7fffffffU, 0xffffffffU}) {
    std::array<std::uint32_t, 2> words = {nan, 0};
    compile([](Emitter& e) {
      const Vec value = e.vec();
      e.broadcast(value, e.arg(0), FloatType::float32);
      e.store(e.arg(4), value, FloatType::bfloat16, 1);
      return 0;
    })(words.data());
    EXPECT_TRUE(std::isnan(ref::load_float(&words[1], FloatType::bfloat16, 0))) << nan;
  }
}

}  // namespace
}  // namespace quantjit::test
