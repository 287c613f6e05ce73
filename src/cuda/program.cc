#include "cuda/program.h"

#include <array>
#include <cmath>
#include <limits>
#include <mutex>

#include "base/error.h"
#include "base/recent_cache.h"
#include "base/system_files.h"
#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "ref/floats.h"

namespace quantjit::cuda {

Source::Source(std::string_view kernel_file)
    : text_(concat("#include \"", kernel_file, "\"\nusing namespace quantjit::gpu;\n")) {}

void Source::define(std::string_view name, const std::vector<Constant>& constants) {
  text_ += concat("struct ", name, " {\n");
  for (const Constant& constant : constants) {
    const bool is_wide = constant.value > std::numeric_limits<std::uint32_t>::max();
    text_ += concat("  static constexpr ", is_wide ? "U64 " : "U32 ", constant.name, " = ",
                    constant.value, ";\n");
  }
  text_ += "};\n";
}

std::size_t Source::add_kernel(KernelSpec kernel) {
  text_ += concat("QJ_KERNEL(", entry_name(kernels_.size()), ", ", kernel.threads, ", ",
                  kernel.resident_blocks, ", ", kernel.args, ", ", kernel.function, ")  // ",
                  kernel.shared_bytes, " shared bytes\n");
  kernels_.push_back(std::move(kernel));
  return kernels_.size() - 1;
}

std::string Source::entry_name(std::size_t kernel) { return concat("quantjit_", kernel); }

struct Program::Module {
  struct Entry {
    void* function;
    unsigned threads;
    unsigned shared_bytes;
  };

  Module(const Gpu& gpu, const Source& source) {
    constexpr int kMostSharedBytes = 8;
    const std::vector<char> code = compile(source.text(), gpu.compute_capability);
    dump_if_asked(source, code);
    const ContextScope scope(gpu);
    void* loaded = nullptr;
    driver().load_module(&loaded, code.data());
    handle = {loaded, [&gpu](void* module) { release_quietly(gpu, unload, module); }};
    for (const KernelSpec& kernel : source.kernels()) {
      void* function = nullptr;
      driver().module_function(&function, loaded, Source::entry_name(entries.size()).c_str());
      driver().set_function_attribute(function, kMostSharedBytes,
                                      static_cast<int>(kernel.shared_bytes));
      entries.push_back({function, static_cast<unsigned>(kernel.threads),
                         static_cast<unsigned>(kernel.shared_bytes)});
    }
  }

  static int unload(void* module) { return driver().unload_module.attempt(module); }

  static void dump_if_asked(const Source& source, const std::vector<char>& code) {
    const char* directory = dump_folder();
    if (directory == nullptr) return;
    const std::string stem = concat(directory, "/cuda-", std::hash<std::string>{}(source.text()));
    write_debug_file(stem + ".cu", WriteMode::replace, source.text());
    write_debug_file(stem + ".cubin", WriteMode::replace, {code.data(), code.size() - 1});
  }

  std::shared_ptr<void> handle;
  std::vector<Entry> entries;
};

// Compiling takes up to a second or two, so it is done outside the lock. Two threads may then
// compile the same source, which does no harm.
Program::Program(const Gpu& gpu, const Source& source) : gpu_(&gpu) {
  constexpr std::size_t kRetainedModules = 256;
  static constinit std::mutex mutex;
  static auto& modules = *new RecentCache<Module, kRetainedModules>;  // Plans may outlive main.
  const std::string key = concat(gpu.index, " ", source.text());
  std::unique_lock lock(mutex);
  module_ = modules.find(key);
  if (module_) return;
  lock.unlock();
  module_ = std::make_shared<const Module>(gpu, source);
  lock.lock();
  modules.insert(key, module_);
}

void Program::launch_bytes(std::size_t kernel, std::size_t blocks, CudaStream stream,
                           const void* args, std::size_t size) const {
  if (blocks == 0) return;
  require(blocks <= std::numeric_limits<std::int32_t>::max(),
          "the batch is too large for one call on a GPU");
  // The driver takes the argument's bytes as a list of tags and values, which ends with null.
  // NOLINTBEGIN(performance-no-int-to-ptr)
  std::array<void*, 5> argument = {reinterpret_cast<void*>(1), const_cast<void*>(args),
                                   reinterpret_cast<void*>(2), &size, nullptr};
  // NOLINTEND(performance-no-int-to-ptr)
  const Module::Entry& entry = module_->entries[kernel];
  driver().launch(entry.function, static_cast<unsigned>(blocks), 1, 1, entry.threads, 1, 1,
                  entry.shared_bytes, stream, nullptr, argument.data());
}

gpu::Clamp for_kernel(Activation clamp) {
  return {clamp.min, clamp.max, clamp.min != Activation().min || clamp.max != Activation().max};
}

gpu::OutputRule for_kernel(const OutputFormat& format) {
  const bool saturates = format.overflow == Overflow::saturate;
  return {for_kernel(format.type), saturates || format.scale_log2 != 0,
          std::ldexp(1.0F, format.scale_log2),
          saturates ? ref::kFloat16Max : std::numeric_limits<float>::infinity()};
}

}  // namespace quantjit::cuda
