// Which CPUs the process may use, and how many threads they are worth.
#pragma once

#include <sched.h>

#include <cstddef>
#include <optional>
#include <string>

namespace quantjit {

constexpr std::size_t kMaxThreads = 1024;

/// Those of the main thread. If an OpenMP runtime has pinned that thread, they are the CPUs that
/// the runtime found at its start.
std::optional<cpu_set_t> process_cpus() noexcept;

/// The tightest CPU quota of the process's control groups and their parents, in whole CPUs, rounded
/// up. `proc` is the folder that holds the process's `cgroup` and `mountinfo`.
std::optional<std::size_t> cpu_quota(const std::string& proc = "/proc/self");

/// QUANTJIT_NUM_THREADS, or else OMP_NUM_THREADS, or else what the CPUs and the quota allow.
std::size_t default_thread_count() noexcept;

}  // namespace quantjit
