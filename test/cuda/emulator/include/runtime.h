// What an emulated kernel needs of the emulator. Like the kernels, it uses no standard library.
#pragma once

namespace quantjit::emulator {

/// What one lane shows the others of its warp.
struct Offer {
  unsigned words[8];  // NOLINT(*-c-arrays)
};

struct Runtime {
  unsigned thread;
  unsigned block;
  void* shared_memory;
  /// Waits for the whole warp, and returns its 32 offers.
  const Offer* (*exchange)(const Offer& offer);
  /// Waits for the whole block, and returns whether any thread gave true.
  bool (*barrier)(bool value);
  /// A null `from` stands for zeros.
  void (*start_copy)(void* to, const void* from);
  void (*end_copy_group)();
  void (*await_copies)(unsigned newest);
  float (*from_float16)(unsigned short bits);
  unsigned (*to_16_bits)(float value, bool is_bfloat16);
};

}  // namespace quantjit::emulator
