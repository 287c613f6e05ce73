// NVIDIA's libraries are loaded when a GPU is first asked for, so that a build needs no toolkit.
#pragma once

#include <string>
#include <vector>

namespace quantjit::cuda {

/// A shared library, which stays loaded for good.
class Library {
 public:
  /// Loads the first of `names` that it can. If there is none, the error starts with `complaint`.
  Library(const std::vector<std::string>& names, const char* complaint);

  template <class Signature>
  Signature* function(const char* name) const {
    return reinterpret_cast<Signature*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  void* handle_ = nullptr;
};

}  // namespace quantjit::cuda
