// What the C functions share: the handles, and conversions to C++. The C constants have the values
// of the C++ enumerators, which check their own range.
#pragma once

#include <algorithm>
#include <cstring>
#include <variant>

#include <quantjit/c_api.h>
#include <quantjit/model_file.h>

#include "base/checks.h"

// NOLINTBEGIN(readability-identifier-naming): these are C's names
struct qj_table {
  quantjit::EmbeddingTable value;
};
struct qj_embedding_bag {
  quantjit::EmbeddingBag value;
};
struct qj_collection {
  quantjit::EmbeddingBagCollection value;
};
struct qj_linear {
  quantjit::Linear value;
};
struct qj_conv2d {
  std::variant<quantjit::Conv2d, quantjit::LocalConv2d> value;
};
struct qj_batch_norm {
  quantjit::BatchNorm value;
};
struct qj_batch_norm_training {
  quantjit::BatchNormTraining value;
};
struct qj_model {
  quantjit::ModelFile value;
};
struct qj_model_writer {
  quantjit::ModelWriter value;
};
// NOLINTEND(readability-identifier-naming)

namespace quantjit::c_api {

qj_status report(const Status& status, qj_error* error);

/// Runs `body`, which returns a Status or nothing.
template <class Body>
qj_status call(qj_error* error, const Body& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return QJ_OK;
    } else {
      return report(body(), error);
    }
  } catch (...) {
    return report(current_failure(), error);
  }
}

template <class T>
T& deref(T* pointer, const char* what) {
  require(pointer != nullptr, what, " is null");
  return *pointer;
}

template <class Handle>
auto& value_of(Handle* handle) {
  return deref(handle, "the handle").value;
}

/// Sets `*handle` to what `make` returns a Result for, or to null.
template <class Handle, class Make>
qj_status create(Handle** handle, qj_error* error, const Make& make) {
  return call(error, [&] {
    deref(handle, "the place for the new handle") = nullptr;
    *handle = new Handle{unwrap(make())};
  });
}

template <class Struct>
void require_struct_size(const Struct& given) {
  require_within(given.struct_size, Between<std::size_t>{sizeof(std::size_t), 4096}, "struct_size");
}

/// An older caller's struct is shorter, and the rest is zero. A newer one's is longer, which is
/// fine as long as it uses nothing that this version lacks.
template <class Struct>
Struct read(const Struct* given) {
  Struct known{};
  if (given == nullptr) return known;
  require_struct_size(*given);
  const auto* bytes = reinterpret_cast<const char*>(given);
  const std::size_t shared = std::min(given->struct_size, sizeof(Struct));
  std::memcpy(&known, bytes, shared);
  bool uses_more =
      std::any_of(bytes + shared, bytes + given->struct_size, [](char byte) { return byte != 0; });
  if constexpr (requires { known.reserved; }) uses_more = uses_more || known.reserved != 0;
  if (uses_more)
    fail(StatusCode::unsupported, "a struct sets a field that this version of quantjit lacks");
  return known;
}

/// Fills as much of the caller's struct as it has.
template <class Struct>
void write(Struct* target, Struct value) {
  require_struct_size(deref(target, "the struct to fill"));
  value.struct_size = target->struct_size;
  std::memcpy(target, &value, std::min(value.struct_size, sizeof(Struct)));
}

inline ConstFloatSpan to_cpp(qj_const_floats view) {
  return {view.data, view.size, FloatType{view.type}};
}
inline FloatSpan to_cpp(qj_floats view) { return {view.data, view.size, FloatType{view.type}}; }
inline IndexSpan to_cpp(qj_indices view) { return {view.data, view.size, IndexType{view.type}}; }
inline Size2d to_cpp(qj_size2d size) { return {size.height, size.width}; }
inline OutputFormat to_cpp(qj_output_format format) {
  return {FloatType{format.type}, format.scale_log2, Overflow{format.overflow}};
}
Activation to_cpp(qj_activation activation);

std::optional<Isa> isa_option(std::int32_t isa);
inline std::int32_t to_c(Isa isa) { return static_cast<std::int32_t>(isa) + QJ_ISA_REFERENCE; }

class CallbackExecutor final : public Executor {
 public:
  explicit CallbackExecutor(const qj_executor* callback) : callback_(callback) {
    require(callback == nullptr || callback->parallel_for != nullptr,
            "the executor's parallel_for is null");
  }

  Executor* get() { return callback_ != nullptr ? this : nullptr; }

  void parallel_for(std::size_t count, Task task) override {
    callback_->parallel_for(callback_->context, count, task.function, task.context);
  }

 private:
  const qj_executor* callback_;
};

struct RunOptions : qj_run_options {
  explicit RunOptions(const qj_run_options* given)
      : qj_run_options(read(given)), threads(executor) {}

  std::span<std::byte> scratch_span() const {
    return {static_cast<std::byte*>(scratch), scratch_size};
  }

  CallbackExecutor threads;
};

}  // namespace quantjit::c_api
