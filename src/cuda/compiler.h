#pragma once

#include <string>
#include <vector>

#include <quantjit/device.h>

namespace quantjit::cuda {

/// Compiles CUDA C++ to machine code with NVRTC. The source may include the library's kernel files.
std::vector<char> compile(const std::string& source, int compute_capability);

/// Fails unless plans can be made for the device. For a GPU that includes finding NVRTC.
void require_usable(Device device);

}  // namespace quantjit::cuda
