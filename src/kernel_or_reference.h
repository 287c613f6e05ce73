#pragma once

#include "jit/kernel_cache.h"

namespace quantjit {

/// A reference function for one shape, or the generated code that equals it.
template <class Shape, class Args, void (*kReference)(const Shape&, const Args&),
          jit::KernelPtr (*kGenerate)(Isa, const Shape&)>
class KernelOrReference {
 public:
  KernelOrReference(Isa isa, const Shape& shape)
      : shape_(shape), code_(isa == Isa::reference ? nullptr : kGenerate(isa, shape)) {}

  void operator()(const Args& args) const {
    code_ ? void((*code_)(&args)) : kReference(shape_, args);
  }
  const Shape& shape() const { return shape_; }

 private:
  Shape shape_;
  jit::KernelPtr code_;
};

}  // namespace quantjit
