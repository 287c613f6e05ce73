// A library that lends AMX to a CPU without it. Link it, or name it in LD_PRELOAD. It answers the
// system calls for the tile state, catches the SIGILL of each tile instruction, carries the
// instruction out on tiles of its own, and resumes. On a host that has AMX it does nothing.
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstring>

#include "amx/instruction.h"
#include "amx/tile_unit.h"

namespace quantjit::test::amx {
namespace {

constexpr long kGetSupportedState = 0x1021;
constexpr long kRequestState = 0x1023;
constexpr long kTileData = 18;
/// What Linux needs for a signal frame with the tiles.
constexpr std::size_t kLeastSignalStack = 11'952;

constinit std::atomic<bool> is_granted = false;
[[gnu::tls_model("initial-exec")]] constinit thread_local TileUnit unit;

long system_call(long number, const std::array<long, 6>& a) {
  long result = 0;
  register long r10 asm("r10") = a[3];
  register long r8 asm("r8") = a[4];
  register long r9 asm("r9") = a[5];
  asm volatile("syscall"
               : "=a"(result)
               : "a"(number), "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return result;
}

bool host_has_tiles() {
  long supported = 0;
  system_call(SYS_arch_prctl, {kGetSupportedState, reinterpret_cast<long>(&supported)});
  return (supported >> kTileData & 1) != 0;
}

/// Returns 0 or a negated error number. Linux looks at all threads, and this only at the caller.
long request_tiles() {
  stack_t stack{};
  sigaltstack(nullptr, &stack);
  if ((stack.ss_flags & SS_DISABLE) == 0 && stack.ss_size < kLeastSignalStack) return -ENOSPC;
  is_granted = true;
  return 0;
}

long emulated_call(long number, const std::array<long, 6>& arguments) {
  if (number != SYS_arch_prctl || host_has_tiles()) return system_call(number, arguments);
  if (arguments[0] == kRequestState && arguments[1] == kTileData) return request_tiles();
  if (arguments[0] != kGetSupportedState) return system_call(number, arguments);
  *std::bit_cast<long*>(arguments[1]) = 3L << (kTileData - 1);
  return 0;
}

/// Ends the process by the signal that the hardware would cause.
void reject(const Fault& fault) {
  for (const char* text : {"AMX emulator: ", fault.reason, "\n"}) {
    if (write(STDERR_FILENO, text, std::strlen(text)) < 0) break;
  }
  std::signal(fault.signal, SIG_DFL);
  std::raise(fault.signal);
}

Registers registers_of(const greg_t* saved) {
  constexpr std::array kOrder = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                 REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                 REG_R12, REG_R13, REG_R14, REG_R15};
  Registers registers{};
  for (std::size_t i = 0; i < kOrder.size(); ++i)
    registers[i] = static_cast<std::uint64_t>(saved[kOrder[i]]);
  return registers;
}

void on_illegal_instruction(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* saved = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const std::optional<Instruction> instruction =
      decode(std::bit_cast<const std::uint8_t*>(saved[REG_RIP]), registers_of(saved));
  if (!instruction) return reject({SIGILL, "this is no tile instruction"});
  if (const std::optional<Fault> fault = unit.execute(*instruction, is_granted))
    return reject(*fault);
  saved[REG_RIP] += static_cast<greg_t>(instruction->length);
}

// No signal may interrupt an instruction, but a guard page must still be felt.
[[gnu::constructor]] void install() {
  if (host_has_tiles()) return;
  struct sigaction action {};
  action.sa_sigaction = on_illegal_instruction;
  action.sa_flags = SA_SIGINFO;
  sigfillset(&action.sa_mask);
  sigdelset(&action.sa_mask, SIGSEGV);
  sigaction(SIGILL, &action, nullptr);
}

}  // namespace
}  // namespace quantjit::test::amx

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
extern "C" long syscall(long number, ...) noexcept {
  std::array<long, 6> arguments{};
  va_list list;
  va_start(list, number);
  for (long& argument : arguments) argument = va_arg(list, long);
  va_end(list);
  const long result = quantjit::test::amx::emulated_call(number, arguments);
  if (result >= 0 || result < -4095) return result;
  errno = static_cast<int>(-result);
  return -1;
}
