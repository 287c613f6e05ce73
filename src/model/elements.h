// Reads a tensor's elements as the types that the library computes in.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "model/safetensors.h"

namespace quantjit::model {

/// Whether `read_floats` takes the tensor: fp64, fp32, fp16 or bf16.
bool holds_floats(const Tensor& tensor);

// Messages call the tensor `name`. A value that the result cannot hold is an error.

std::vector<float> read_floats(const Tensor& tensor, std::string_view name);
/// Takes integers of any width, and booleans.
std::vector<std::int64_t> read_integers(const Tensor& tensor, std::string_view name);

}  // namespace quantjit::model
