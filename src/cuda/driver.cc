#include "cuda/driver.h"

#include "base/error.h"

namespace quantjit::cuda {
namespace {

constexpr int kOutOfMemory = 2;
constexpr int kNotInitialized = 3;
constexpr int kInvalidHandle = 400;

const Driver& loaded_driver() {
  static const Driver kDriver;
  return kDriver;
}

std::string describe_result(int result) {
  const char* text = nullptr;
  loaded_driver().error_text.attempt(result, &text);
  return concat(text != nullptr ? text : "an unknown error", " (CUDA error ", result, ")",
                result == kNotInitialized ? "; CUDA cannot be used in the child of a fork" : "");
}

const Driver& started_driver() {
  if (const int result = loaded_driver().init.attempt(0); result != 0)
    fail(StatusCode::unsupported, "there is no GPU to use: ", describe_result(result));
  return loaded_driver();
}

}  // namespace

void check(int result, const char* function) {
  if (result == 0) [[likely]]
    return;
  if (result == kOutOfMemory) fail(StatusCode::out_of_memory, "the GPU is out of memory");
  fail(result == kInvalidHandle ? StatusCode::invalid_argument : StatusCode::unsupported, function,
       " failed: ", describe_result(result),
       result == kInvalidHandle ? "; the stream must belong to the plan's GPU" : "");
}

const Driver& driver() {
  static const Driver& started = started_driver();
  return started;
}

}  // namespace quantjit::cuda
