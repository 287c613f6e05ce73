// Uses every operator before the library's own constructors have run and after its destructors
// have, and exits with 0 if the results and instruction sets are those of main. With --hide-sys it
// runs itself again where /sys is empty.
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include <quantjit/compat/fbgemm.h>

#include "base/cpu_facts.h"
#include "support/expect.h"
#include "support/jobs.h"

namespace {

using namespace quantjit::test;

constexpr int kSkipped = 77;

std::size_t fingerprint() {
  std::string bytes;
  for (const Operator& op : operators()) {
    const Job job = must(op.make({.large = true}));
    const std::vector<float> out = job.result(&quantjit::default_pool());
    bytes += isa_name(job.isa.isa);
    bytes.append(reinterpret_cast<const char*>(out.data()), out.size() * sizeof(float));
  }
  const auto kernel = quantjit::fbgemm::GenerateEmbeddingSpMDM<float, int>(0, false, false);
  if (!kernel(0, 0, 0, nullptr, nullptr, nullptr, nullptr, nullptr))
    bytes += quantjit::fbgemm::last_error().message();
  return std::hash<std::string>{}(bytes);
}

struct FirstAndLastUser {
  ~FirstAndLastUser() {
    if (fingerprint() != first) _exit(2);
  }
  std::size_t first = fingerprint();
};
[[gnu::init_priority(101)]] const FirstAndLastUser kUser;

int run_without_sys(char* program) {
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("none", "/sys", "tmpfs", 0, nullptr) != 0) {
    std::perror("cannot hide /sys");
    return kSkipped;
  }
  const std::string isa(isa_name(must(quantjit::default_isa()).isa));
  execl(program, program, "--expect-isa", isa.c_str(), nullptr);
  return 3;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  if (mode == "--hide-sys") return run_without_sys(argv[0]);
  if (mode == "--expect-isa" && isa_name(must(quantjit::default_isa()).isa) != argv[2]) return 4;
  return fingerprint() == kUser.first ? 0 : 1;
}
