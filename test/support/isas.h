// Runs tests once per instruction set.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include <quantjit/isa.h>

#include "support/expect.h"

namespace quantjit::test {

/// All available instruction sets, or those in the comma-separated list QUANTJIT_TEST_ISAS. A
/// listed one that the CPU lacks is not skipped: its tests fail.
std::vector<Isa> tested_isas();
/// The first tested instruction set of each `IsaFacts::base`. The others share all of its kernels
/// but the int8 product's, so only the linear layer's tests need them.
std::vector<Isa> tested_base_isas();
/// Drops the reference, for tests that compare with it and so could never fail on it.
std::vector<Isa> generated_only(std::vector<Isa> isas);
/// The instruction sets that this process cannot run. Those of the other architecture always are.
std::vector<Isa> unavailable_isas();

/// Sets QUANTJIT_ISA for its own life, for functions that have no option for it.
class IsaVariable {
 public:
  explicit IsaVariable(Isa isa);
  ~IsaVariable();
  IsaVariable(const IsaVariable&) = delete;
  IsaVariable& operator=(const IsaVariable&) = delete;

 private:
  std::string before_;
};

using PerIsa = testing::TestWithParam<Isa>;

}  // namespace quantjit::test

#define QUANTJIT_PER_ISA(Suite, isas)                   \
  using Suite = quantjit::test::PerIsa;                 \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite); \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(isas), testing::PrintToStringParamName())
