#include "support/peaks.h"

#include "jit/kernel_cache.h"
#include "jit/target.h"
#include "support/compare.h"

// Twelve independent copies of an instruction, on registers 0 to 11, `count` times.
#ifdef __x86_64__
#define QUANTJIT_PEAK_LOOP(instruction)                                                           \
  [](std::size_t count) {                                                                         \
    asm volatile("vzeroall\n.p2align 6\n1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction       \
                 "\n.endr\nsub $1, %0\njnz 1b\nvzeroupper"                                        \
                 : "+r"(count)::"cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",     \
                   "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"); \
  }
#else
#define QUANTJIT_PEAK_LOOP(instruction)                                                      \
  [](std::size_t count) {                                                                    \
    asm volatile(".arch armv8.6-a\n1:\n.irp r,0,1,2,3,4,5,6,7,16,17,18,19\n" instruction     \
                 "\n.endr\nsubs %0, %0, 1\nb.ne 1b"                                          \
                 : "+r"(count)::"cc", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", \
                   "v17", "v18", "v19");                                                     \
  }
#endif

namespace quantjit::bench {
namespace {

std::function<void()> repeat(void (*loop)(std::size_t), double multiply_adds,
                             double per_instruction) {
  return [loop, count = static_cast<std::size_t>(multiply_adds / per_instruction / 12) + 1] {
    loop(count);
  };
}

}  // namespace

std::function<void()> int8_peak(double multiply_adds) {
  switch (must(default_isa()).isa) {
#ifdef __x86_64__
    case Isa::avx2:
      return repeat(QUANTJIT_PEAK_LOOP(
                        "vpmaddwd %%ymm14, %%ymm15, %%ymm13\nvpaddd %%ymm13, %%ymm\\r, %%ymm\\r"),
                    multiply_adds, 16);
    case Isa::avx_vnni:
      return repeat(QUANTJIT_PEAK_LOOP("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\r"),
                    multiply_adds, 32);
    case Isa::avx512:
      return repeat(QUANTJIT_PEAK_LOOP(
                        "vpmaddwd %%zmm14, %%zmm15, %%zmm13\nvpaddd %%zmm13, %%zmm\\r, %%zmm\\r"),
                    multiply_adds, 32);
    case Isa::avx512_vnni:
      return repeat(QUANTJIT_PEAK_LOOP("vpdpbusd %%zmm14, %%zmm15, %%zmm\\r"), multiply_adds, 64);
#else
    case Isa::neon:
      return repeat(QUANTJIT_PEAK_LOOP("smlal v\\r\\().4s, v14.4h, v15.h[0]"), multiply_adds, 4);
    case Isa::neon_dot:
      return repeat(QUANTJIT_PEAK_LOOP("sdot v\\r\\().4s, v14.16b, v15.16b"), multiply_adds, 16);
    case Isa::neon_i8mm:
      return repeat(QUANTJIT_PEAK_LOOP("usmmla v\\r\\().4s, v14.16b, v15.16b"), multiply_adds, 32);
#endif
    default: return {};
  }
}

std::function<void()> fp32_peak(double multiply_adds) {
  const Isa isa = must(default_isa()).isa;
  if (isa == Isa::reference) return {};
#ifdef __x86_64__
  if (facts_of(isa).lanes == 8)
    return repeat(QUANTJIT_PEAK_LOOP("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r"), multiply_adds, 8);
  return repeat(QUANTJIT_PEAK_LOOP("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r"), multiply_adds, 16);
#else
  return repeat(QUANTJIT_PEAK_LOOP("fmla v\\r\\().4s, v14.4s, v15.4s"), multiply_adds, 4);
#endif
}

std::function<void()> read_all(std::span<const std::byte> bytes) {
  const Isa isa = must(default_isa()).isa;
  if (isa == Isa::reference) return {};
  const auto kernel = jit::find_or_generate(isa, "read", [](jit::Emitter& e) {
    const jit::Gp next = e.gp(e.arg(0));
    const std::size_t step = e.lanes() * sizeof(float);
    e.hot_loop([&](jit::Label top) {
      for (std::size_t i = 0; i < 4; ++i)
        e.load(e.vec(), jit::at(next) + i * step, FloatType::float32, e.lanes());
      e.add(next, 4 * step);
      e.jump_if(next, jit::Cond::below, e.arg(8), top);
    });
    e.ret(0);
    return e.finish();
  });
  return [kernel, range = std::array{bytes.data(), bytes.data() + bytes.size() / 256 * 256}] {
    (*kernel)(range.data());
  };
}

}  // namespace quantjit::bench
