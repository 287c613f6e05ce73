#include "cuda/library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace quantjit::cuda {

Library::Library(const std::vector<std::string>& names, const char* complaint) {
  std::string first_reason;
  for (const std::string& name : names) {
    handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (first_reason.empty()) first_reason = dlerror();
  }
  fail(StatusCode::unsupported, complaint, " (", first_reason, ")");
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr)
    fail(StatusCode::unsupported, "NVIDIA's libraries are too old, as they lack ", name);
  return address;
}

}  // namespace quantjit::cuda
