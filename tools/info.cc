#include <fstream>

#include <quantjit/c_api.h>

#include "base/cpu_facts.h"
#include "base/pages.h"
#include "commands.h"
#include "cuda/access.h"
#include "jit/isa_choice.h"
#include "output.h"

namespace quantjit::tool {
namespace {

std::string cpu_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    const std::size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    if (line.starts_with("model name")) return line.substr(colon + 2);
    if (line.starts_with("CPU part")) return "AArch64, part " + line.substr(colon + 2);
  }
  return "unknown";
}

/// Settings can mislead, so this asks for some.
bool gets_huge_pages() {
  const std::size_t size = huge_page_size();
  const std::shared_ptr<std::uint8_t> memory = allocate_pages(size);
  *memory = 1;
  const Result<std::size_t> bytes = guarded([&] {
    return bytes_on_huge_pages({memory.get(), size});
  });
  return bytes.ok() && *bytes != 0;
}

/// A line for each GPU, or a single one that says why there is none.
Rows describe_gpus() {
  const Result<std::vector<GpuInfo>> gpus = cuda_devices();
  if (!gpus.ok()) return {{"GPU", gpus.status().message()}};
  Rows rows;
  for (const GpuInfo& gpu : *gpus) {
    const Device device = Device::cuda(static_cast<int>(rows.size()));
    const Status status = guarded([&] { cuda::require_usable(device); });
    rows.push_back({"GPU " + cuda::device_name(device),
                    concat(gpu.name, ", compute capability ", gpu.compute_capability / 10, ".",
                           gpu.compute_capability % 10, ", ", gpu.memory_bytes >> 30, " GB",
                           status.ok() ? "" : "; unusable: ", status.message())});
  }
  return rows;
}

model::Json gpus_as_json() {
  model::Json list = model::Json::array();
  const Result<std::vector<GpuInfo>> gpus = cuda_devices();
  for (const GpuInfo& gpu : gpus.ok() ? *gpus : std::vector<GpuInfo>()) {
    list.push_back({{"name", gpu.name},
                    {"compute_capability", gpu.compute_capability},
                    {"memory_bytes", gpu.memory_bytes}});
  }
  return list;
}

}  // namespace

void info(bool as_json) {
  const IsaChoice choice = unwrap(default_isa());
  const CpuFacts& cpu = cpu_facts();
  std::vector<std::string_view> available;
  std::string list;
  for (const Isa isa : available_isas()) {
    available.push_back(isa_name(isa));
    list += concat(list.empty() ? "" : ", ", isa_name(isa));
  }
  const bool generates = jit::may_map_code();
  const bool huge_pages = gets_huge_pages();
  if (as_json) {
    return print_json({{"version", qj_version()},
                       {"cpu", cpu_name()},
                       {"threads", num_threads()},
                       {"l1_bytes", cpu.l1_bytes},
                       {"l2_bytes", cpu.l2_bytes},
                       {"caches_detected", cpu.knows_caches},
                       {"cache_source", cpu.knows_caches ? "cpuinfo" : "assumed"},
                       {"isa", isa_name(choice.isa)},
                       {"isa_reason", choice.reason},
                       {"available_isas", available},
                       {"code_generation", generates},
                       {"huge_pages", huge_pages},
                       {"gpus", gpus_as_json()}});
  }
  Rows rows = {{"quantjit", qj_version()},
               {"CPU", concat(cpu_name(), ", ", num_threads(), " threads")},
               {"Caches", concat(cpu.l1_bytes >> 10, " KB L1, ", cpu.l2_bytes >> 10, " KB L2",
                                 cpu.knows_caches ? "" : " (assumed)")},
               {"Instruction set", concat(isa_name(choice.isa), " (", choice.reason, ")")},
               {"Available", list},
               {"Code generation",
                generates ? "available" : "refused: this process may not map executable memory"},
               {"Huge pages",
                huge_pages ? "available"
                           : "not available: see /sys/kernel/mm/transparent_hugepage/enabled"}};
  std::ranges::copy(describe_gpus(), std::back_inserter(rows));
  print_table(rows);
}

}  // namespace quantjit::tool
