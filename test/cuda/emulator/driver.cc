// The driver's functions. A launch runs at once, unless its stream is being captured.
//
// There are three GPUs: cuda:0 is like an H100 with few multiprocessors, cuda:1 has compute
// capability 8.6 and its smaller shared memory, and cuda:2 is too old.
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "emulator.h"

namespace quantjit::emulator {

void die(const char* reason) {
  std::fprintf(stderr, "the CUDA emulator: %s\n", reason);
  std::abort();
}

namespace {

enum Result { kOk = 0, kInvalidValue = 1, kOutOfMemory = 2, kNoContext = 201, kCapturing = 900 };

constexpr std::size_t kMemoryBytes = std::size_t{1} << 30;
constexpr unsigned kDefaultSharedBytes = 48 << 10;

struct Model {
  int major;
  int minor;
  int shared_bytes;
};
constexpr std::array<Model, 3> kModels = {{{9, 0, 227 << 10}, {8, 6, 99 << 10}, {7, 5, 64 << 10}}};

struct Function {
  KernelFunction kernel;
  const Model* context;
  unsigned shared_bytes = kDefaultSharedBytes;
};

struct Launch {
  KernelFunction kernel;
  Grid grid;
  std::vector<char> args;
};
using Graph = std::vector<Launch>;

struct Stream {
  Graph* capture = nullptr;
};

/// The handles up to 2 stand for the default streams.
Graph* capture_of(void* stream) {
  return reinterpret_cast<std::uintptr_t>(stream) > 2 ? static_cast<Stream*>(stream)->capture
                                                      : nullptr;
}

std::mutex mutex;
thread_local std::array<const Model*, 8> contexts{};
thread_local std::size_t depth = 0;
thread_local int capture_mode = 0;
int captures = 0;

int current_gpu() { return static_cast<int>(contexts[depth] - kModels.data()); }

/// Runs what needs a context. What waits or allocates is refused during a capture, as by a GPU.
template <class Body>
int in_context(bool suits_capture, const Body& body) {
  constexpr int kRelaxed = 2;
  const std::lock_guard lock(mutex);
  if (depth == 0) return kNoContext;
  if (!suits_capture && captures != 0 && capture_mode != kRelaxed) return kCapturing;
  return body();
}

int allocate_into(void** address, std::size_t size, bool is_pinned) {
  return in_context(false, [&] {
    if (size == 0) return kInvalidValue;
    if (size > kMemoryBytes) return kOutOfMemory;
    *address = allocate(size, is_pinned ? std::nullopt : std::optional(current_gpu()));
    return kOk;
  });
}

int run_launches(const Graph& launches) {
  const DeviceAccess access;
  for (const Launch& launch : launches) run_grid(launch.kernel, launch.grid, launch.args.data());
  return kOk;
}

template <class T>
int give(T* place, std::type_identity_t<T> value) {
  *place = value;
  return kOk;
}

void give_attribute(int attribute, void* place, const void* address) {
  const std::optional<Allocation> found = find_allocation(address);
  if (!found) return;
  if (attribute == 2) give(static_cast<unsigned*>(place), found->gpu ? 2 : 1);
  if (attribute == 3) give(static_cast<const void**>(place), address);
  if (attribute == 9) give(static_cast<int*>(place), found->gpu.value_or(0));
  if (attribute == 11) give(static_cast<std::uintptr_t*>(place), found->start);
  if (attribute == 12) give(static_cast<std::size_t*>(place), found->size);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names
extern "C" {

int cuInit(unsigned /*flags*/) { return kOk; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuGetErrorString(int result, const char** text) {
  return give(text, result == kCapturing ? "not permitted during a capture" : "an emulated error");
}

int cuDeviceGetCount(int* count) { return give(count, kModels.size()); }
int cuDeviceGet(int* device, int index) { return give(device, index); }
int cuDeviceTotalMem_v2(std::size_t* bytes, int /*device*/) { return give(bytes, kMemoryBytes); }
int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, static_cast<std::size_t>(size), "Emulated GPU");
  return kOk;
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const Model& model = kModels.at(static_cast<std::size_t>(device));
  const std::map<int, int> values = {
      {16, 2}, {75, model.major}, {76, model.minor}, {97, model.shared_bytes}};
  return give(value, values.at(attribute));
}

int cuDevicePrimaryCtxRetain(const void** context, int device) {
  return give(context, &kModels.at(static_cast<std::size_t>(device)));
}
int cuCtxGetCurrent(const void** context) { return give(context, contexts[depth]); }
int cuCtxPushCurrent_v2(const void* context) {
  return give(&contexts.at(++depth), static_cast<const Model*>(context));
}
int cuCtxPopCurrent_v2(const void** context) { return give(context, contexts.at(depth--)); }
int cuCtxSynchronize() {
  return in_context(false, [] { return kOk; });
}
int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return kOk;
}

int cuStreamCreate(void** stream, unsigned /*flags*/) { return give(stream, new Stream); }
int cuStreamDestroy_v2(void* stream) {
  delete static_cast<Stream*>(stream);
  return kOk;
}
int cuStreamSynchronize(void* /*stream*/) { return cuCtxSynchronize(); }
int cuStreamIsCapturing(void* stream, int* status) {
  return give(status, capture_of(stream) != nullptr);
}
int cuStreamBeginCapture_v2(void* stream, int /*mode*/) {
  ++captures;
  return give(&static_cast<Stream*>(stream)->capture, new Graph);
}
int cuStreamEndCapture(void* stream, void** graph) {
  --captures;
  return give(graph, std::exchange(static_cast<Stream*>(stream)->capture, nullptr));
}
int cuGraphInstantiateWithFlags(void** runnable, void* graph, std::uint64_t /*flags*/) {
  return give(runnable, graph);
}
int cuGraphGetNodes(void* graph, void** /*nodes*/, std::size_t* count) {
  return give(count, static_cast<Graph*>(graph)->size());
}
int cuGraphLaunch(void* graph, void* /*stream*/) {
  return in_context(false, [&] { return run_launches(*static_cast<Graph*>(graph)); });
}

int cuMemAlloc_v2(void** address, std::size_t size) { return allocate_into(address, size, false); }
int cuMemHostAlloc(void** address, std::size_t size, unsigned /*flags*/) {
  return allocate_into(address, size, true);
}
int cuMemFree_v2(void* address) {
  return in_context(false, [&] {
    release(address);
    return kOk;
  });
}
int cuMemFreeHost(void* address) { return cuMemFree_v2(address); }
int cuMemcpy(void* to, const void* from, std::size_t size) {
  return in_context(false, [&] {
    const DeviceAccess access;
    std::memcpy(to, from, size);
    return kOk;
  });
}
int cuPointerGetAttributes(unsigned count, const int* attributes, void** places,
                           const void* address) {
  const std::lock_guard lock(mutex);
  for (unsigned i = 0; i < count; ++i) give_attribute(attributes[i], places[i], address);
  return kOk;
}

/// The image is the path of a shared library, from compiler.cc.
int cuModuleLoadData(void** module, const void* image) {
  return in_context(false, [&] {
    *module = dlopen(static_cast<const char*>(image), RTLD_NOW);
    if (*module == nullptr) die(dlerror());
    return give(static_cast<const Runtime**>(dlsym(*module, "emulator_runtime")), runtime());
  });
}
int cuModuleUnload(void* module) { return dlclose(module); }
int cuModuleGetFunction(void** function, void* module, const char* name) {
  const auto kernel = reinterpret_cast<KernelFunction>(dlsym(module, name));
  return kernel == nullptr ? kInvalidValue : give(function, new Function{kernel, contexts[depth]});
}
int cuFuncSetAttribute(void* function, int /*attribute*/, int shared_bytes) {
  auto* known = static_cast<Function*>(function);
  if (shared_bytes > known->context->shared_bytes) return kInvalidValue;
  return give(&known->shared_bytes, static_cast<unsigned>(shared_bytes));
}

int cuLaunchKernel(void* function, unsigned blocks, unsigned /*y*/, unsigned /*z*/,
                   unsigned threads, unsigned /*y*/, unsigned /*z*/, unsigned shared_bytes,
                   void* stream, void** /*arguments*/, void** extra) {
  return in_context(true, [&]() -> int {
    const auto* known = static_cast<const Function*>(function);
    if (known->context != contexts[depth]) return kNoContext;
    if (blocks == 0 || threads > 1024 || shared_bytes > known->shared_bytes) return kInvalidValue;
    const char* args = static_cast<const char*>(extra[1]);
    const Launch launch{known->kernel,
                        {blocks, threads, shared_bytes},
                        {args, args + *static_cast<const std::size_t*>(extra[3])}};
    Graph* capture = capture_of(stream);
    if (capture == nullptr) return run_launches({launch});
    capture->push_back(launch);
    return kOk;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantjit::emulator
