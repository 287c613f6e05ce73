// A fuzzer's input is a script of calls to the C API, mostly valid and now and then hostile. The
// harness plays it on each instruction set, and expects the same errors and bits as from the
// reference.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include <quantjit/c_api.h>

#include "base/options.h"
#include "support/guarded_buffer.h"

namespace quantjit::test {

/// One run of the script, on one instruction set. Every buffer is exactly as long as the call says,
/// and lies against a guard page.
class Play {
 public:
  Play(std::span<const std::uint8_t> script, std::int32_t isa);

  std::int32_t isa() const { return isa_; }
  std::span<const std::uint8_t> script() const { return script_; }

  bool flip() { return data_.ConsumeBool(); }
  std::size_t between(std::size_t low, std::size_t high);
  /// Mostly `usual`; otherwise a neighbour, or a size that invites an overflow.
  std::size_t or_hostile(std::size_t usual);
  std::size_t size(std::size_t low, std::size_t high) { return or_hostile(between(low, high)); }
  /// Mostly a number from 0 to `last`.
  std::int32_t up_to(std::size_t last) { return static_cast<std::int32_t>(size(0, last)); }
  /// Mostly the C constant for one of `Enum`'s enumerators, which has the same value.
  template <class Enum>
  std::int32_t choice() {
    return up_to(kSpellings<Enum>.size() - 1);
  }
  /// Mostly `usual`; otherwise any bits at all.
  float or_any(float usual);
  qj_activation activation();
  qj_output_format output_format();
  /// With or without an executor, and with scratch memory of about this size or none.
  qj_run_options run_options(std::size_t scratch_size);

  // These buffers mostly have `count` elements, sometimes a hostile number, and never over 65,536.
  qj_const_floats floats(std::size_t count, std::int32_t type);
  std::span<const float> floats(std::size_t count);
  qj_floats output(std::size_t count, std::int32_t type);

  // These have exactly the size that is asked for.
  std::vector<float> values(std::size_t count);
  qj_indices indices(std::span<const std::int64_t> values);
  template <class T>
  const T* input(const std::vector<T>& values) {
    return buffers_.emplace_back(guarded_copy(values, edge())).template as<const T>().data();
  }
  template <class T>
  std::span<T> writable(std::size_t count) {
    return buffers_.emplace_back(count * sizeof(T), edge()).as<T>();
  }

  /// Pass this to a call, and then pass the call's status to `ok`.
  qj_error* error() { return &error_; }
  bool ok(qj_status status);
  /// Each adds results to the transcript, which must equal the reference's.
  void expect_same(qj_floats values);
  void expect_same(std::span<const double> values);
  void expect_same(std::span<const std::uint8_t> bytes);
  void expect_isa(std::int32_t planned) const;

  const std::vector<std::string>& transcript() const { return transcript_; }

 private:
  Edge edge() { return flip() ? Edge::front : Edge::back; }
  bool is_hostile() { return data_.ConsumeIntegral<std::uint8_t>() > 250; }
  std::size_t length_near(std::size_t count);

  std::span<const std::uint8_t> script_;
  FuzzedDataProvider data_;
  std::int32_t isa_;
  qj_error error_{};
  std::deque<GuardedBuffer> buffers_;
  std::vector<std::string> transcript_;
};

/// A handle of the C API, which frees itself.
template <class Handle, void (*kFree)(Handle*)>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { kFree(handle); }

  Handle* handle = nullptr;
};

/// Defined by each fuzzer.
void run_script(Play& play);

}  // namespace quantjit::test
