#pragma once

#include <string>
#include <vector>

#include <quantjit/device.h>

namespace quantjit::cuda {

/// Compiles CUDA C++ to machine code with NVRTC. The source may include the library's kernel files.
std::vector<char> compile(const std::string& source, int compute_capability);

/// Whether NVRTC has the `wgmma` of unsigned and signed bytes, which came with PTX 8.4.
bool has_mixed_sign_warp_groups();

/// Fails unless plans can be made for the device. For a GPU that includes finding NVRTC.
void require_usable(Device device);

}  // namespace quantjit::cuda
