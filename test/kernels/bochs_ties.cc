// Bochs 2.7 gets vcvtps2ph wrong: it rounds ties away from zero. With QUANTJIT_TEST_BOCHS_TIES set,
// the linker's wrapper makes the scalar conversion do the same, so that comparisons stay exact.
#include <cmath>
#include <cstdlib>

#include <quantjit/types.h>

quantjit::Float16 nearest_even(float value) asm("__real__ZN8quantjit10to_float16Ef");
quantjit::Float16 as_the_cpu_does(float value) asm("__wrap__ZN8quantjit10to_float16Ef");

quantjit::Float16 as_the_cpu_does(float value) {
  static const bool ties_away = std::getenv("QUANTJIT_TEST_BOCHS_TIES") != nullptr;
  const quantjit::Float16 rounded = nearest_even(value);
  if (!ties_away || !std::isfinite(to_float(rounded))) return rounded;
  const quantjit::Float16 above{static_cast<std::uint16_t>(rounded.bits + 1)};
  return value - to_float(rounded) == to_float(above) - value ? above : rounded;
}
