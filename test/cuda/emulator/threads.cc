// Runs a block's threads as coroutines. A warp runs all the way to the next barrier before another
// starts, and the order of the warps changes from block to block, so that a missing barrier shows.
// A background copy spoils its target at once, and fills it only when it is awaited.
#undef _FORTIFY_SOURCE  // It forbids jumps between stacks.
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstring>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <quantjit/types.h>

#include "emulator.h"

namespace quantjit::emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr std::size_t kCopyBytes = 16;

enum class Wait { warp, block, done };

struct Copy {
  void* to;
  const void* from;
  unsigned group;
};

struct Thread {
  std::vector<char> stack = std::vector<char>(std::size_t{128} << 10);
  std::jmp_buf resume_point{};
  bool has_stack_frame = false;
  Wait waits_for = Wait::done;
  unsigned exchanges = 0;
  unsigned copy_groups = 0;
  std::deque<Copy> copies;
};

struct Block {
  std::deque<Thread> threads;
  std::jmp_buf scheduler{};
  KernelFunction kernel = nullptr;
  const void* args = nullptr;
  /// A lane may make its next offer before a later one has read the last, so there are two sets.
  std::array<std::array<Offer, kWarp>, 2> offers{};
  bool votes = false;
  bool verdict = false;
};
Block& block = *new Block;
extern Runtime state;

Thread& current() { return block.threads[state.thread]; }

[[gnu::noinline]] void pause_for(Wait wait) {
  current().waits_for = wait;
  if (_setjmp(current().resume_point) == 0) _longjmp(block.scheduler, 1);
}

void serve_kernels() {
  while (true) {
    block.kernel(block.args);
    pause_for(Wait::done);
  }
}

[[gnu::noinline]] void enter(Thread& thread) {
  if (thread.has_stack_frame) _longjmp(thread.resume_point, 1);
  thread.has_stack_frame = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
  makecontext(&context, serve_kernels, 0);
  setcontext(&context);
}

[[gnu::noinline]] Wait resume(unsigned thread) {
  state.thread = thread;
  if (_setjmp(block.scheduler) == 0) enter(current());
  return current().waits_for;
}

/// Returns whether a lane waits at a barrier. Lanes that have ended stay so, unless `is_start`.
bool run_warp(unsigned first, bool is_start) {
  for (;; is_start = false) {
    std::array<unsigned, 3> counts{};
    for (unsigned thread = first; thread < first + kWarp; ++thread) {
      const bool has_ended = !is_start && block.threads[thread].waits_for == Wait::done;
      ++counts[static_cast<std::size_t>(has_ended ? Wait::done : resume(thread))];
    }
    if (counts[0] == 0) return counts[1] != 0;
    if (counts[0] != kWarp) die("only some lanes of a warp have reached an operation on it");
  }
}

void run_block(unsigned threads) {
  for (Thread& thread : block.threads) {
    thread.exchanges = 0;
    thread.copies.clear();
  }
  const unsigned warps = threads / kWarp;
  for (bool is_start = true, goes_on = true; goes_on; is_start = false) {
    goes_on = false;
    for (unsigned i = 0; i < warps; ++i)
      goes_on = run_warp(kWarp * (state.block % 2 == 0 ? i : warps - 1 - i), is_start) || goes_on;
    block.verdict = std::exchange(block.votes, false);
  }
}

const Offer* exchange_offers(const Offer& offer) {
  std::array<Offer, kWarp>& offers = block.offers[current().exchanges++ % 2];
  offers[state.thread % kWarp] = offer;
  pause_for(Wait::warp);
  return offers.data();
}

bool barrier(bool value) {
  block.votes = block.votes || value;
  pause_for(Wait::block);
  return block.verdict;
}

void start_copy(void* to, const void* from) {
  if ((reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) %
          kCopyBytes !=
      0)
    die("a background copy is misaligned");
  std::memset(to, 0xff, kCopyBytes);
  current().copies.push_back({to, from, current().copy_groups});
}

void await_copies(unsigned newest) {
  static constexpr std::array<char, kCopyBytes> kZeros{};
  std::deque<Copy>& copies = current().copies;
  for (; !copies.empty() && copies[0].group + newest < current().copy_groups; copies.pop_front())
    std::memcpy(copies[0].to, copies[0].from != nullptr ? copies[0].from : kZeros.data(),
                kCopyBytes);
}

Runtime state{0,
              0,
              nullptr,
              exchange_offers,
              barrier,
              start_copy,
              [] { ++current().copy_groups; },
              await_copies,
              [](unsigned short bits) { return to_float(Float16{bits}); },
              [](float value, bool is_bfloat16) -> unsigned {
                return is_bfloat16 ? to_bfloat16(value).bits : to_float16(value).bits;
              }};

}  // namespace

const Runtime* runtime() { return &state; }

// The blocks run last to first, as a GPU promises no order.
void run_grid(KernelFunction kernel, const Grid& grid, const void* args) {
  if (grid.threads % kWarp != 0) die("a block must consist of whole warps");
  if (block.threads.size() < grid.threads) block.threads.resize(grid.threads);
  block.kernel = kernel;
  block.args = args;
  const std::size_t size = std::max<std::size_t>((grid.shared_bytes + 255) / 256 * 256, 256);
  const std::unique_ptr<void, void (*)(void*)> memory(allocate(size, {}), release);
  state.shared_memory =
      static_cast<char*>(memory.get()) + size - (grid.shared_bytes + 15) / 16 * 16;
  for (state.block = grid.blocks; state.block-- > 0;) {
    std::memset(memory.get(), 0xff, size);
    run_block(grid.threads);
  }
}

}  // namespace quantjit::emulator
