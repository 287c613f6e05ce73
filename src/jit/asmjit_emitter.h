// What both architectures share: asmjit's set-up, labels, and the constants behind the code.
#pragma once

#include <asmjit/core.h>

#include <map>
#include <vector>

#include "base/error.h"
#include "jit/emitter.h"

namespace quantjit::jit {

template <class Assembler>
class AsmjitEmitter : public Emitter {
 public:
  Label label() override { return {as_.newLabel().id()}; }
  void bind(Label label) override { as_.bind(native(label)); }

  void hot_loop(const std::function<void(Label)>& body) override {
    as_.align(asmjit::AlignMode::kCode, 16);
    const std::size_t begin = as_.offset();
    const Label top = label();
    bind(top);
    body(top);
    hot_loops_.emplace_back(begin, as_.offset());
  }

  /// For steps that are written for one architecture.
  Assembler& assembler() { return as_; }

 protected:
  explicit AsmjitEmitter(const Target& target) : Emitter(target) {
    check(holder_.init(asmjit::Environment::host()));
    holder_.setErrorHandler(&errors_);
    check(holder_.attach(&as_));
  }

  static asmjit::Label native(Label label) { return asmjit::Label(label.id); }

  /// Adds to the constant pool a whole vector that repeats `pattern`, and returns its label.
  asmjit::Label pooled(std::span<const std::uint32_t> pattern) {
    std::vector<std::uint32_t> words(lanes());
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = pattern[i % pattern.size()];
    const auto [entry, is_new] = constants_.try_emplace(std::move(words));
    if (is_new) entry->second = as_.newLabel();
    return entry->second;
  }

  Assembler as_;

 private:
  /// It may not throw: asmjit calls it from noexcept functions.
  struct ErrorRecorder final : asmjit::ErrorHandler {
    void handleError(asmjit::Error error, const char* /*message*/,
                     asmjit::BaseEmitter* /*origin*/) override {
      if (first == asmjit::kErrorOk) first = error;
    }

    asmjit::Error first = asmjit::kErrorOk;
  };

  static void check(asmjit::Error error) {
    if (error == asmjit::kErrorOk) return;
    if (error == asmjit::kErrorOutOfMemory) throw std::bad_alloc();
    fail(StatusCode::internal,
         "asmjit refused an instruction: ", asmjit::DebugUtils::errorAsString(error));
  }

  Code assemble() override {
    const std::size_t instruction_bytes = as_.offset();
    as_.align(asmjit::AlignMode::kZero, 64);
    for (const auto& [words, start] : constants_) {
      as_.bind(start);
      as_.embed(words.data(), words.size() * sizeof(words[0]));
    }
    check(errors_.first);
    if (holder_.hasUnresolvedLinks()) fail(StatusCode::internal, "a label was never bound");
    const asmjit::CodeBuffer& buffer = holder_.textSection()->buffer();
    return {{buffer.begin(), buffer.end()}, instruction_bytes, hot_loops_};
  }

  ErrorRecorder errors_;
  asmjit::CodeHolder holder_;
  std::map<std::vector<std::uint32_t>, asmjit::Label> constants_;
  std::vector<std::pair<std::size_t, std::size_t>> hot_loops_;
};

}  // namespace quantjit::jit
