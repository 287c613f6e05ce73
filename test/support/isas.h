// Runs tests once per instruction set.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include <quantjit/isa.h>

#include "support/expect.h"

namespace quantjit::test {

/// All available ones, or those that QUANTJIT_TEST_ISAS lists with commas. A listed one that the
/// CPU lacks is not skipped: its tests fail.
std::vector<Isa> tested_isas();
/// The same, with one for each family whose kernels differ only in int8 dot products.
std::vector<Isa> tested_base_isas();

using PerIsa = testing::TestWithParam<Isa>;

}  // namespace quantjit::test

#define QUANTJIT_PER_ISA(Suite, isas)                   \
  using Suite = quantjit::test::PerIsa;                 \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite); \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(isas), testing::PrintToStringParamName())
