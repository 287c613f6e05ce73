// Helpers for tests that look at, or damage, a whole process.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/expect.h"
#include "support/jobs.h"

namespace quantjit::test {

using PerOperator = testing::TestWithParam<Operator>;
// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest's name
inline void PrintTo(const Operator& op, std::ostream* out) { *out << op.name; }

/// Runs `body` in a forked child, and succeeds if none of its expectations fail within a minute.
testing::AssertionResult passes_in_child(const std::function<void()>& body);

/// From now on, mmap and mprotect fail with EPERM when they ask for all of these PROT_ bits.
void forbid_mappings(std::uint32_t protection);

/// The lines of /proc/self/maps.
std::vector<std::string> mappings();
/// A field of /proc/self/status, such as "VmRSS", in bytes.
std::size_t memory_figure(const std::string& field);

/// Whether a sanitizer is running. They keep freed memory, reserve terabytes and replace the
/// allocator, so figures for memory mean nothing under them.
bool is_sanitized();

}  // namespace quantjit::test

#define QUANTJIT_PER_OPERATOR(Suite)                                                \
  using Suite = quantjit::test::PerOperator;                                        \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(quantjit::test::operators()), \
                           testing::PrintToStringParamName())
