// Finds or makes the kernels of the compatibility header, and turns their failures into `false`.
#include <array>
#include <atomic>
#include <cstring>
#include <type_traits>

#include "base/error.h"
#include "compat/fbgemm_kernel.h"
#include "jit/isa_choice.h"

namespace quantjit::fbgemm {
namespace {

// It has no destructor, so a kernel may still fail in a global one.
struct ThreadError {
  StatusCode code;
  std::array<char, 256> message;
};
constinit thread_local ThreadError thread_error{};

}  // namespace

Status last_error() {
  if (thread_error.code == StatusCode::ok) return {};
  return guarded([] { fail(thread_error.code, thread_error.message.data()); });
}

namespace detail {
namespace {

/// Generate has no way to fail, so bad parameters give a kernel that fails with the reason.
class FailingKernel final : public Kernel {
 public:
  explicit FailingKernel(Status reason) : reason_(std::move(reason)) {}

  void run(const Call& /*call*/) const override { unwrap(reason_); }

 private:
  Status reason_;
};

bool are_equal(const Config& a, const Config& b) {
  static_assert(std::has_unique_object_representations_v<Config>);
  return std::memcmp(&a, &b, sizeof(Config)) == 0;
}

/// FBGEMM's callers ask for their kernel on every request, from many threads. So the first kernels
/// are kept for good, in a hash table that only grows and that a hit only reads. It is
/// constant-initialized and takes no lock, so it also works in global constructors and after fork.
class KeptKernels {
 public:
  const Kernel* find(const Config& config, Isa isa) const {
    for (std::size_t slot = first_slot(config);; slot = (slot + 1) % kSlots) {
      const Entry* entry = slots_[slot].load(std::memory_order_acquire);
      if (entry == nullptr) return nullptr;
      if (entry->is_for(config, isa)) return entry->kernel.get();
    }
  }

  /// Does nothing once the table is half full, which bounds both its memory and its searches. Of
  /// the threads that add a kernel at once, only one uses up a slot.
  void add(const Config& config, Isa isa, const std::shared_ptr<const Kernel>& kernel) {
    const auto* entry = new Entry{config, isa, kernel};
    if (count_++ < kSlots / 2 && insert(entry)) return;
    --count_;
    delete entry;
  }

 private:
  static constexpr unsigned kSlotBits = 11;
  static constexpr std::size_t kSlots = std::size_t{1} << kSlotBits;

  struct Entry {
    Config config;
    Isa isa;
    std::shared_ptr<const Kernel> kernel;

    bool is_for(const Config& wanted_config, Isa wanted_isa) const {
      return isa == wanted_isa && are_equal(config, wanted_config);
    }
  };

  /// Returns false if an equal entry is there. Equal entries try the same slots, so they must meet.
  bool insert(const Entry* entry) {
    for (std::size_t slot = first_slot(entry->config);; slot = (slot + 1) % kSlots) {
      const Entry* found = nullptr;
      if (slots_[slot].compare_exchange_strong(found, entry)) return true;
      if (found->is_for(entry->config, entry->isa)) return false;
    }
  }

  /// It reads the fields in which a program's kernels mostly differ.
  static std::size_t first_slot(const Config& config) {
    // A loop over a list of the fields would pass them through memory, which is slower.
    std::uint64_t hash = 0;
    const auto mix = [&hash](std::int64_t part) {
      hash = (hash + static_cast<std::uint64_t>(part)) * 0x9e3779b97f4a7c15;
    };
    mix(config.block_size);
    mix(config.output_stride);
    mix(config.input_stride);
    mix(std::int64_t{config.bit_rate} * 2 + (config.has_weight ? 1 : 0));
    return hash >> (64 - kSlotBits);
  }

  std::array<std::atomic<const Entry*>, kSlots> slots_{};
  alignas(64) std::atomic<std::uint64_t> count_ = 0;  ///< Apart, since misses go on writing it.
};
constinit KeptKernels kept_kernels;

// Reading the environment would take a quarter of a small request's time.
constexpr int kUnknownIsa = -1;
constinit std::atomic<int> known_isa = kUnknownIsa;

Isa wanted_isa() {
  if (known_isa.load(std::memory_order_relaxed) == kUnknownIsa)
    known_isa = static_cast<int>(default_isa_without_probing());
  return static_cast<Isa>(known_isa.load(std::memory_order_relaxed));
}

[[gnu::noinline]] std::shared_ptr<const Kernel> make_and_keep(const Config& config, Isa wanted) {
  std::shared_ptr<const Kernel> kernel = retry_if_refused([&] {
    const bool is_refused = jit::was_code_refused() && !jit::may_map_code();
    return config.has_byte_output
               ? make_copying_kernel(config)
               : make_pooling_kernel(config, backend_of(is_refused ? Isa::reference : wanted));
  });
  kept_kernels.add(config, wanted, kernel);
  return kernel;
}

[[gnu::cold]] std::shared_ptr<const Kernel> failing_kernel(const Status& reason) {
  auto kernel = guarded([&] { return std::make_shared<const FailingKernel>(reason); });
  return kernel.ok() ? *std::move(kernel) : nullptr;
}

[[gnu::cold]] void record(const Status& status) {
  thread_error = {status.code(), {}};
  status.message().copy(thread_error.message.data(), thread_error.message.size() - 1);
}

}  // namespace

void forget_isa() { known_isa = kUnknownIsa; }

std::shared_ptr<const Kernel> find_or_generate(const Config& config) {
  try {
    const Isa wanted = wanted_isa();
    if (const Kernel* kept = kept_kernels.find(config, wanted))
      return {std::shared_ptr<const void>(), kept};
    return make_and_keep(config, wanted);
  } catch (...) {
    return failing_kernel(current_failure());
  }
}

bool run(const Kernel* kernel, const Call& call) {
  try {
    if (kernel == nullptr) throw std::bad_alloc();
    kernel->run(call);
    return true;
  } catch (...) {
    record(current_failure());
    return false;
  }
}

}  // namespace detail
}  // namespace quantjit::fbgemm
