// What the hardware can do at best: loops of independent multiplies, and a plain read.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace quantjit::bench {

/// Each returns a function that does at least this many multiply-adds in registers, with the
/// instructions that the default instruction set's kernels use. Empty for the reference.
std::function<void()> int8_peak(double multiply_adds);
std::function<void()> fp32_peak(double multiply_adds);

/// Reads the bytes once, a whole vector at a time.
std::function<void()> read_all(std::span<const std::byte> bytes);

}  // namespace quantjit::bench
