// The fixed cases of `quantjit selftest`. Any change to one changes its recorded digest.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <quantjit/executor.h>
#include <quantjit/isa.h>
#include <quantjit/types.h>

#include "base/checks.h"
#include "cuda/access.h"

namespace quantjit::tool {

/// 64-bit FNV-1a.
class Digest {
 public:
  void add_bytes(std::span<const std::byte> bytes);
  /// All NaNs hash alike, because their signs and payloads differ between CPUs.
  void add(ConstFloatSpan values);
  void add(std::span<const double> values);
  std::uint64_t value() const { return value_; }

 private:
  std::uint64_t value_ = 0xcbf29ce484222325;
};

/// Inputs made from integers alone, since the standard's distributions and libm vary by platform.
class Inputs {
 public:
  /// A number from 0 to `count` - 1.
  std::size_t below(std::size_t count);
  /// Values in (-1, 1), each a random 24-bit integer divided by a power of two from 2^24 to 2^28.
  std::vector<float> floats(std::size_t count);

 private:
  std::uint64_t state_ = 0;
};

/// Floats of a type that is chosen at run time.
class Tensor {
 public:
  Tensor(std::size_t size, FloatType type) : words_(size), size_(size), type_(type) {}
  Tensor(std::span<const float> values, FloatType type);

  FloatSpan view() { return {words_.data(), size_, type_}; }

 private:
  std::vector<std::uint32_t> words_;
  std::size_t size_;
  FloatType type_;
};

/// One run of one case.
struct Trial {
  Isa isa;
  Executor* executor;
  Device device;
  cuda::Staging staged{device};
  Inputs inputs = {};
  Digest digest = {};

  /// The options, with the instruction set and the device of this run.
  template <class Options>
  Options placed(Options options) const {
    options.isa = isa;
    options.device = device;
    return options;
  }

  /// Checks a call on staged buffers, and fetches its results.
  void finish(const Status& status) {
    unwrap(status);
    staged.finish();
  }

  /// Returns the plan. Fails if it could not be made, or if it is for another instruction set.
  template <class Plan>
  Plan plan(Result<Plan> result) const {
    require_isa(result.status(), result.ok() ? result->isa() : isa);
    return *std::move(result);
  }
  void require_isa(const Status& status, Isa planned) const;
};

struct Case {
  std::string name;
  std::function<void(Trial&)> run;
};

/// Whether each enumerator is `enumerator_of(kind)` for some kind. The cases are written out, since
/// their digests are recorded, so this is what stops the build when a new enumerator has none.
template <class Enum, class Kinds, class Projection>
constexpr bool covers_all(const Kinds& kinds, Projection enumerator_of) {
  return std::ranges::all_of(enumerators<Enum>(), [&](Enum value) {
    return std::ranges::count(kinds, value, enumerator_of) != 0;
  });
}

struct NamedOutput {
  const char* name;
  OutputFormat format;
};
/// Each float type, and also fp16 with a scale so large that some results saturate.
std::span<const NamedOutput> output_formats();

void add_embedding_cases(std::vector<Case>& cases);
void add_top_k_cases(std::vector<Case>& cases);
void add_linear_cases(std::vector<Case>& cases);
void add_batch_norm_cases(std::vector<Case>& cases);
void add_interaction_cases(std::vector<Case>& cases);
void add_conv2d_cases(std::vector<Case>& cases);

}  // namespace quantjit::tool
