#include "threads/cpu_budget.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/system_files.h"

namespace quantjit {
namespace {

std::vector<std::string> split_at(char separator, std::string_view text) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

/// 0 unless the text starts with a number.
std::size_t leading_number(std::string_view text) {
  std::size_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

bool lists_cpu(const std::string& controllers) {
  return std::ranges::count(split_at(',', controllers), "cpu") != 0;
}

/// The quota of one control group, or 0 for none. Version 2 has "QUOTA PERIOD" in one file.
std::size_t quota_in(const std::string& folder) {
  const std::vector<std::string> both = split_at(' ', read_system_file(folder + "/cpu.max"));
  const bool is_version2 = both.size() == 2;
  const std::size_t quota =
      is_version2 ? leading_number(both[0]) : read_system_number(folder + "/cpu.cfs_quota_us");
  const std::size_t period =
      is_version2 ? leading_number(both[1]) : read_system_number(folder + "/cpu.cfs_period_us");
  return quota == 0 || period == 0 ? 0 : (quota - 1) / period + 1;
}

/// The process's group in one version of the hierarchy. A line is "ID:CONTROLLERS:PATH".
std::string group_path(const std::string& groups, bool is_version2) {
  for (const std::string& line : split_at('\n', groups)) {
    const std::vector<std::string> fields = split_at(':', line);
    if (fields.size() >= 3 && (is_version2 ? fields[1].empty() : lists_cpu(fields[1])))
      return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return "/";
}

/// The folders of the process's group and of its parents, if this line of mountinfo has CPU quotas.
/// A line is "ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS".
std::vector<std::string> group_folders(const std::string& mount, const std::string& groups) {
  const std::vector<std::string> fields = split_at(' ', mount);
  if (fields.size() < 10) return {};
  const std::string& type = fields[fields.size() - 3];
  if (type != "cgroup2" && !(type == "cgroup" && lists_cpu(fields.back()))) return {};
  // In a container, the mount may start partway down the path.
  const std::string path = group_path(groups, type == "cgroup2");
  const std::string& root = fields[3];
  std::vector<std::string> folders = {fields[4]};
  if (!path.starts_with(root)) return folders;
  for (const std::string& name : split_at('/', path.substr(root.size())))
    folders.push_back(folders.back() + "/" + name);
  return folders;
}

bool asks_openmp_to_pin() {
  constexpr std::array kNames = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                 "KMP_AFFINITY"};
  return std::ranges::any_of(kNames, [](const char* name) { return std::getenv(name) != nullptr; });
}

/// Adds the CPUs of the places of the process's OpenMP runtime, such as PyTorch's.
void add_openmp_places(cpu_set_t& cpus) {
  const auto find = [](const char* name) { return dlsym(RTLD_DEFAULT, name); };
  const auto places = reinterpret_cast<int (*)()>(find("omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(find("omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(find("omp_get_place_proc_ids"));
  if (places == nullptr || size_of == nullptr || list == nullptr) return;
  std::array<int, CPU_SETSIZE> ids{};
  for (int place = 0; place < places(); ++place) {
    const int count = size_of(place);
    if (count > CPU_SETSIZE) continue;
    list(place, ids.data());
    for (int i = 0; i < count; ++i)
      CPU_SET(static_cast<std::size_t>(ids[static_cast<std::size_t>(i)]), &cpus);
  }
}

void add_openmp_cpus(cpu_set_t& cpus) {
  // A question may start LLVM's runtime, which then pins the thread that asked.
  cpu_set_t own;
  if (sched_getaffinity(0, sizeof(own), &own) != 0) return;
  add_openmp_places(cpus);
  sched_setaffinity(0, sizeof(own), &own);
}

}  // namespace

std::optional<cpu_set_t> process_cpus() noexcept {
  cpu_set_t cpus;
  if (sched_getaffinity(getpid(), sizeof(cpus), &cpus) != 0) return std::nullopt;
  if (asks_openmp_to_pin()) add_openmp_cpus(cpus);
  return cpus;
}

std::optional<std::size_t> cpu_quota(const std::string& proc) {
  const std::string groups = read_system_file(proc + "/cgroup");
  std::optional<std::size_t> tightest;
  for (const std::string& mount : split_at('\n', read_system_file(proc + "/mountinfo"))) {
    for (const std::string& folder : group_folders(mount, groups)) {
      if (const std::size_t quota = quota_in(folder); quota != 0)
        tightest = std::min(tightest.value_or(quota), quota);
    }
  }
  return tightest;
}

std::size_t default_thread_count() noexcept {
  for (const char* name : {"QUANTJIT_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* value = std::getenv(name);
    if (const std::size_t count = leading_number(value != nullptr ? value : ""); count != 0)
      return std::min(count, kMaxThreads);
  }
  const std::optional<cpu_set_t> cpus = process_cpus();
  const long count = cpus ? CPU_COUNT(&*cpus) : sysconf(_SC_NPROCESSORS_ONLN);
  // Without the memory to read the quota, there is none for more threads either.
  const auto quota = guarded([] { return cpu_quota().value_or(kMaxThreads); });
  return std::min(static_cast<std::size_t>(std::clamp<long>(count, 1, kMaxThreads)),
                  quota.ok() ? *quota : 1);
}

}  // namespace quantjit
