// A plan's kernels: templates from the library's kernel files, given the plan's shape as constants.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <quantjit/types.h>

#include "cuda/gpu.h"
#include "cuda/kernel_types.h"

namespace quantjit::cuda {

struct Constant {
  template <class Value>
  Constant(const char* constant_name, Value constant_value)
      : name(constant_name), value(static_cast<std::uint64_t>(constant_value)) {}

  const char* name;
  std::uint64_t value;
};

struct KernelSpec {
  std::string function;  ///< Such as "normalize<Layer>". It takes one argument, of type `args`.
  std::string args;
  std::size_t threads;
  std::size_t shared_bytes = 0;
  /// How many blocks must fit on a multiprocessor. The compiler limits its registers to suit.
  std::size_t resident_blocks = 1;
};

/// The text that NVRTC compiles.
class Source {
 public:
  explicit Source(std::string_view kernel_file);

  /// Defines a struct that holds these constants.
  void define(std::string_view name, const std::vector<Constant>& constants);
  /// Returns the kernel's number, counting from 0.
  std::size_t add_kernel(KernelSpec kernel);

  const std::string& text() const { return text_; }
  const std::vector<KernelSpec>& kernels() const { return kernels_; }
  static std::string entry_name(std::size_t kernel);

 private:
  std::string text_;
  std::vector<KernelSpec> kernels_;
};

/// A compiled and loaded Source. Plans with equal sources share one.
class Program {
 public:
  Program(const Gpu& gpu, const Source& source);

  const Gpu& gpu() const { return *gpu_; }

  /// Queues the kernel, and neither waits nor allocates. The GPU's context must be current.
  template <class Args>
  void launch(std::size_t kernel, std::size_t blocks, CudaStream stream, const Args& args) const {
    launch_bytes(kernel, blocks, stream, &args, sizeof(args));
  }

 private:
  struct Module;

  void launch_bytes(std::size_t kernel, std::size_t blocks, CudaStream stream, const void* args,
                    std::size_t size) const;

  const Gpu* gpu_;
  std::shared_ptr<const Module> module_;
};

inline gpu::Floats for_kernel(FloatType type) { return static_cast<gpu::Floats>(type); }
gpu::Clamp for_kernel(Activation clamp);
gpu::OutputRule for_kernel(const OutputFormat& format);

}  // namespace quantjit::cuda
