// NVRTC's functions. The "machine code" is the path of a shared library that the host's compiler
// has made of the source. Libraries are kept, and named after all that went into them.
//
// If QUANTJIT_REAL_NVRTC has the path of the real NVRTC, that must accept the source too.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "emulator.h"

namespace quantjit::emulator {
namespace {

namespace fs = std::filesystem;
using Strings = const char* const*;

constexpr int kCompilationFailed = 6;

struct Program {
  std::string source;
  std::vector<const char*> names;
  std::vector<const char*> texts;
  std::string library = {};
  std::string log = {};
};

std::string contents_of(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

constexpr const char* kCommand = QUANTJIT_CXX
    " -std=c++17 -O1 -g1 -march=native -shared -fPIC -ffp-contract=off -fno-strict-aliasing"
    " -fsanitize=alignment,bounds,shift -fsanitize-undefined-trap-on-error"
    " -I'" QUANTJIT_EMULATOR_INCLUDE "'";

std::string name_for(const Program& program) {
  std::string inputs = kCommand + program.source;
  for (const char* text : program.texts) inputs += text;
  for (const auto& file : fs::recursive_directory_iterator(QUANTJIT_EMULATOR_INCLUDE))
    inputs += file.is_regular_file() ? contents_of(file) : "";
  return std::to_string(std::hash<std::string>()(inputs));
}

/// It sees only the files that NVRTC would, but finds the emulator's own primitives.cuh first.
bool build_library(Program& program) {
  const std::string stem = QUANTJIT_KERNEL_CACHE "/" + name_for(program);
  program.library = stem + ".so";
  if (fs::exists(program.library)) return true;
  const fs::path draft = stem + "-" + std::to_string(gettid());
  for (std::size_t i = 0; i < program.names.size(); ++i) {
    const fs::path file = draft / "src" / program.names[i];
    fs::create_directories(file.parent_path());
    std::ofstream(file) << program.texts[i];
  }
  std::ofstream(draft / "kernels.cc") << program.source;
  const std::string line =
      "cd '" + draft.string() + "' && " + kCommand + " -Isrc kernels.cc -o kernels.so 2>log";
  const bool is_built = std::system(line.c_str()) == 0;
  program.log = contents_of(draft / "log");
  if (is_built) fs::rename(draft / "kernels.so", program.library);
  fs::remove_all(draft);
  return is_built;
}

bool real_nvrtc_accepts(Program& program, int count, Strings options) {
  const char* path = std::getenv("QUANTJIT_REAL_NVRTC");
  if (path == nullptr) return true;
  void* library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
  if (library == nullptr) die(dlerror());
  const auto call = [&]<class... Arguments>(const char* name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
  };
  void* real = nullptr;
  call("nvrtcCreateProgram", &real, program.source.c_str(), "quantjit.cu",
       static_cast<int>(program.names.size()), program.texts.data(), program.names.data());
  // For its cache, NVRTC would call the driver, and find the emulator.
  std::vector<const char*> all_options(options, options + count);
  all_options.push_back("--no-cache");
  const bool accepts = call("nvrtcCompileProgram", real, count + 1, all_options.data()) == 0;
  std::size_t size = 0;
  call("nvrtcGetProgramLogSize", real, &size);
  program.log.resize(size);
  call("nvrtcGetProgramLog", real, program.log.data());
  call("nvrtcDestroyProgram", &real);
  return accepts;
}

int give_size(const std::string& text, std::size_t* size) {
  *size = text.size() + 1;
  return 0;
}

int give_text(const std::string& text, char* place) {
  std::memcpy(place, text.c_str(), text.size() + 1);
  return 0;
}

bool is_old_nvrtc() { return std::getenv("QUANTJIT_EMULATE_NVRTC_12_3") != nullptr; }

Program& program_at(void* handle) { return *static_cast<Program*>(handle); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are NVRTC's names
extern "C" {

int nvrtcCreateProgram(void** program, const char* source, const char* /*name*/, int count,
                       Strings texts, Strings names) {
  *program = new Program{source, {names, names + count}, {texts, texts + count}};
  return 0;
}
int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = is_old_nvrtc() ? 3 : 4;
  return 0;
}
int nvrtcDestroyProgram(void** program) {
  delete &program_at(*program);
  return 0;
}
int nvrtcCompileProgram(void* handle, int count, Strings options) {
  Program& program = program_at(handle);
  if (is_old_nvrtc() && program.source.find("kUsesWarpGroups = 1") != std::string::npos) {
    program.log = "wgmma with mixed integer types requires PTX ISA .version 8.4 or later";
    return kCompilationFailed;
  }
  return real_nvrtc_accepts(program, count, options) && build_library(program) ? 0
                                                                               : kCompilationFailed;
}
int nvrtcGetCUBINSize(void* p, std::size_t* size) { return give_size(program_at(p).library, size); }
int nvrtcGetCUBIN(void* p, char* place) { return give_text(program_at(p).library, place); }
int nvrtcGetProgramLogSize(void* p, std::size_t* size) {
  return give_size(program_at(p).log, size);
}
int nvrtcGetProgramLog(void* p, char* place) { return give_text(program_at(p).log, place); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantjit::emulator
