#pragma once

#include <string>

#include "jit/code_memory.h"
#include "jit/emitter.h"

namespace quantjit::jit {

/// If QUANTJIT_DUMP names a directory, writes NAME.bin (the instructions) and NAME.loops (the byte
/// ranges of the hot loops) there, and adds the kernel to /tmp/perf-PID.map. This is an aid to
/// debugging, so a file that cannot be written fails nothing. Read a dump with
/// `objdump -D -b binary -m i386:x86-64 NAME.bin`. A GPU's kernels are `cuda-HASH.cu` and `.cubin`.
void dump_if_asked(const std::string& name, const Code& code, const Kernel& kernel);

}  // namespace quantjit::jit
