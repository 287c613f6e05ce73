// Eight threads share plans of every operator, and one request in a hundred is malformed.
//
//   soak_test SECONDS
#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>

#include "server/process.h"
#include "support/fuzz.h"

namespace quantjit::test {
namespace {

struct Service {
  Job job;
  std::vector<float> expected;  ///< From the reference.
};

struct Counts {
  std::atomic<std::size_t> good = 0;
  std::atomic<std::size_t> malformed = 0;
  std::atomic<std::size_t> wrong = 0;
};

std::vector<Service> make_services() {
  std::vector<Service> services;
  for (const Operator& op : operators()) {
    for (const JobSpec& spec : {JobSpec{.shape = 37}, {.shape = 150}, {.large = true}}) {
      services.push_back(
          {must(op.make(spec)), must(op.make({spec.shape, spec.large, Isa::reference})).result()});
    }
  }
  return services;
}

void serve_one(const Service& service, Random& random, Counts& counts) {
  Executor* executor = random.between(0, 1) == 0 ? &default_pool() : nullptr;
  std::vector<float> out(service.job.out_size);
  const bool is_malformed = random.between(0, 99) == 0;
  const bool is_right =
      is_malformed ? !service.job.run_malformed(out, executor).ok()
                   : service.job.run(out, executor).ok() && same_bits(out, service.expected);
  ++(is_malformed ? counts.malformed : counts.good);
  if (!is_right) ++counts.wrong;
}

bool soak(std::chrono::duration<double> length) {
  const std::vector<Service> services = make_services();
  Counts counts;
  std::vector<std::jthread> threads;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    threads.emplace_back([&, seed](const std::stop_token& stop) {
      for (Random random(seed); !stop.stop_requested();)
        serve_one(services[random.between(0, services.size() - 1)], random, counts);
    });
  }
  // Each thread's stack and heap take a moment to reach their size.
  while (counts.good < 4000) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  const std::size_t early = memory_figure("VmRSS");
  std::this_thread::sleep_for(length);
  const std::size_t late = memory_figure("VmRSS");
  threads.clear();
  std::printf("%zu good requests, %zu malformed, %zu wrong; memory went from %zu to %zu KB\n",
              counts.good.load(), counts.malformed.load(), counts.wrong.load(), early >> 10,
              late >> 10);
  const bool is_flat = late < early + (std::size_t{4} << 20) || is_sanitized();
  return counts.wrong == 0 && counts.malformed != 0 && is_flat;
}

}  // namespace
}  // namespace quantjit::test

int main(int argc, char** argv) {
  return argc == 2 && quantjit::test::soak(std::chrono::duration<double>(std::stod(argv[1]))) ? 0
                                                                                              : 1;
}
