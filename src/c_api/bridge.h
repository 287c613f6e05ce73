// What the C functions share: the handles, error reporting, and access to the caller's structs.
#pragma once

#include <algorithm>
#include <cstring>
#include <variant>

#include <quantjit/c_api.h>
#include <quantjit/linear_chain.h>
#include <quantjit/model_file.h>

#include "base/checks.h"
#include "c_api/options.h"

// NOLINTBEGIN(readability-identifier-naming): these are C's names
struct qj_device_status {
  quantjit::DeviceStatus value;
};
struct qj_table {
  quantjit::EmbeddingTable value;
};
struct qj_embedding_bag {
  quantjit::EmbeddingBag value;
};
struct qj_collection {
  quantjit::EmbeddingBagCollection value;
};
struct qj_top_k {
  quantjit::TopK value;
};
struct qj_linear {
  quantjit::Linear value;
};
struct qj_linear_chain {
  quantjit::LinearChain value;
};
struct qj_dot_interaction {
  quantjit::DotInteraction value;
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
struct qj_delta_writer {
  quantjit::DeltaWriter value;
};
// NOLINTEND(readability-identifier-naming)

namespace quantjit::c_api {

/// Returns the status's code, and copies its message to `error` if it is a failure.
qj_status report(const Status& status, qj_error* error);

/// Runs `body`, which returns a Status or nothing, and lets no exception escape into C.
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

/// `make` returns a Result. Sets `*handle` to a new handle for its value, or to null on failure.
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

/// Copies a struct that starts with `struct_size`. A caller built against an older header passes a
/// shorter struct, and the missing fields become zero. One built against a newer header passes a
/// longer struct, which is accepted if all the fields that this version lacks are zero.
template <class Struct>
Struct read(const Struct* given) {
  Struct known{};
  if (given == nullptr) return known;
  require_struct_size(*given);
  const auto* bytes = reinterpret_cast<const char*>(given);
  const std::size_t shared = std::min(given->struct_size, sizeof(Struct));
  std::memcpy(&known, bytes, shared);
  bool sets_unknown_field =
      std::any_of(bytes + shared, bytes + given->struct_size, [](char byte) { return byte != 0; });
  if constexpr (requires { known.reserved; })
    sets_unknown_field = sets_unknown_field || known.reserved != 0;
  if constexpr (requires { known.reserved2; })
    sets_unknown_field = sets_unknown_field || known.reserved2 != 0;
  if (sets_unknown_field)
    fail(StatusCode::unsupported, "a struct sets a field that this version of quantjit lacks");
  return known;
}

/// Fills the caller's struct, but only as far as its `struct_size` reaches.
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

/// Presents a C caller's `parallel_for` as an Executor.
class CallbackExecutor final : public Executor {
 public:
  explicit CallbackExecutor(const qj_executor* callback) : callback_(callback) {
    require(callback == nullptr || callback->parallel_for != nullptr,
            "the executor's parallel_for is null");
  }

  /// Null if the caller gave no executor.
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

  CudaStream cuda_stream() const { return static_cast<CudaStream>(stream); }

  const DeviceStatus* device_status() const { return status != nullptr ? &status->value : nullptr; }

  std::optional<CrossTerms> cross() const {
    if (cross_x0 == nullptr && cross_x == nullptr) return std::nullopt;
    return CrossTerms{{cross_x0, cross_size}, {cross_x, cross_size}};
  }

  CallbackExecutor threads;
};

}  // namespace quantjit::c_api
