#include "cuda/compiler.h"

#include <array>
#include <memory>

#include "base/error.h"
#include "cuda/driver.h"
#include "cuda/gpu.h"

namespace quantjit::cuda {
namespace {

// The build makes kKernelFileNames and kKernelFileTexts from the files in src/CMakeLists.txt.
#include <kernel_files.inc>

/// A driver cannot load what a later major version of NVRTC has made, so its own comes first.
std::vector<std::string> nvrtc_names() {
  constexpr int kOldestMajor = 12;
  int version = 0;
  driver().version(&version);
  std::vector<std::string> names;
  for (int major = version / 1000; major >= kOldestMajor; --major)
    names.push_back(concat("libnvrtc.so.", major));
  if (names.empty()) fail(StatusCode::unsupported, "NVIDIA's driver is older than CUDA 12");
  return names;
}

struct Nvrtc {
  using Names = const char* const*;

  Library library{nvrtc_names(),
                  "a GPU needs NVRTC, from the CUDA toolkit or from pip's nvidia-cuda-nvrtc"};
  int (*create)(void**, const char*, const char*, int, Names, Names) =
      library.function<int(void**, const char*, const char*, int, Names, Names)>(
          "nvrtcCreateProgram");
  int (*destroy)(void**) = library.function<int(void**)>("nvrtcDestroyProgram");
  int (*compile)(void*, int,
                 Names) = library.function<int(void*, int, Names)>("nvrtcCompileProgram");
};

const Nvrtc& nvrtc() {
  static const Nvrtc kNvrtc;
  return kNvrtc;
}

/// `what` is "CUBIN" or "ProgramLog".
std::vector<char> output_of(void* program, const char* what) {
  const Library& library = nvrtc().library;
  std::size_t size = 0;
  library.function<int(void*, std::size_t*)>(concat("nvrtcGet", what, "Size").c_str())(program,
                                                                                       &size);
  std::vector<char> bytes(size + 1);
  library.function<int(void*, char*)>(concat("nvrtcGet", what).c_str())(program, bytes.data());
  return bytes;
}

}  // namespace

std::vector<char> compile(const std::string& source, int compute_capability) {
  constexpr int kInvalidOption = 5;
  void* program = nullptr;
  if (nvrtc().create(&program, source.c_str(), "quantjit.cu", kKernelFileNames.size(),
                     kKernelFileTexts.data(), kKernelFileNames.data()) != 0)
    throw std::bad_alloc();
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc().destroy);
  // The suffix allows the instructions that only 9.0 has.
  const std::string architecture =
      concat("--gpu-architecture=sm_", compute_capability, compute_capability == 90 ? "a" : "");
  // The kernels spell out every rounding, so the compiler may not fuse a product with a sum.
  const std::array options = {architecture.c_str(), "--std=c++17", "--fmad=false",
                              "--device-as-default-execution-space"};
  const int result = nvrtc().compile(program, options.size(), options.data());
  if (result == kInvalidOption)
    fail(StatusCode::unsupported, "this NVRTC is too old for sm_", compute_capability);
  if (result != 0)
    fail(StatusCode::internal, "NVRTC failed: ", output_of(program, "ProgramLog").data());
  return output_of(program, "CUBIN");
}

bool has_mixed_sign_warp_groups() {
  int major = 0;
  int minor = 0;
  nvrtc().library.function<int(int*, int*)>("nvrtcVersion")(&major, &minor);
  return std::pair(major, minor) >= std::pair(12, 4);
}

void require_usable(Device device) {
  if (device.is_cpu()) return;
  Gpu::at(device.index);
  nvrtc();
}

}  // namespace quantjit::cuda
