// The compatibility header as FBGEMM's callers use it: with `Generate` inside the timed loop.
#include <atomic>
#include <thread>

#include "base/error.h"
#include "support/compare.h"
#include "support/data.h"
#include "support/fbgemm_lookup.h"
#include "support/tables.h"
#include "threads/parallel.h"

namespace quantjit::bench {
namespace {

constexpr std::size_t kLookupsPerTurn = 40'000;

struct Traffic {
  std::size_t rows;
  std::size_t dim;
  std::size_t bags;
  std::size_t lookups;  ///< Per bag.
  std::size_t threads;
};

/// One thread's requests.
class Client {
 public:
  Client(const Traffic& traffic, const EmbeddingTable& table)
      : traffic_(traffic),
        table_(table),
        indices_(kLookupsPerTurn),
        out_(traffic.bags * traffic.dim + 64) {
    for (std::size_t bag = 0; bag <= traffic.bags; ++bag)
      offsets_.push_back(static_cast<std::int32_t>(bag * traffic.lookups));
  }

  void draw_indices() {
    for (std::int32_t& index : indices_)
      index = static_cast<std::int32_t>(random_below(traffic_.rows));
  }

  template <class Generate>
  void serve(const Generate& generate) {
    const std::size_t count = traffic_.bags * traffic_.lookups;
    bool succeeded = true;
    for (std::size_t first = 0; first + count <= indices_.size(); first += count) {
      succeeded &= generate()(std::ssize(offsets_) - 1, offsets_.back(),
                              static_cast<std::int64_t>(traffic_.rows), table_.packed().data(),
                              &indices_[first], offsets_.data(), nullptr, out_.data());
    }
    check(succeeded, "a kernel returned false");
  }

  const std::vector<float>& out() const { return out_; }

 private:
  Traffic traffic_;
  EmbeddingTable table_;
  std::vector<std::int32_t> indices_;
  std::vector<std::int32_t> offsets_;
  std::vector<float> out_;  ///< Its spare end keeps the threads off each other's cache lines.
};

/// Runs each client on a thread of the default pool.
template <class Generate>
std::function<void()> serving(std::vector<Client>& clients, Generate generate) {
  return [&clients, generate] {
    std::atomic<std::size_t> arrived = 0;
    parallel_for(&default_pool(), clients.size(), [&](std::size_t i) {
      // Without this wait, one thread could take both clients in turn.
      for (++arrived; arrived < clients.size();) std::this_thread::yield();
      clients[i].serve(generate);
    });
  };
}

void time_callers(benchmark::State& state, const Traffic& traffic) {
  const EmbeddingTable table =
      shared_table({.rows = traffic.rows, .dim = traffic.dim}, Pages::small);
  std::vector<Client> clients(traffic.threads, Client(traffic, table));
  const auto prepare = [&] {
    for (Client& client : clients) client.draw_indices();
  };
  const auto dim = static_cast<std::int64_t>(traffic.dim);
  const auto ours = serving(clients, [dim] {
    return fbgemm::GenerateEmbeddingSpMDM<std::uint8_t, std::int32_t>(dim, false, false);
  });
  std::function<void()> peer;
#ifdef QUANTJIT_WITH_PEERS
  check_fbgemm();
  // FBGEMM can keep its kernels for each thread, or for all under a lock. It gets the faster way.
  std::vector<std::function<void()>> settings;
  for (const int distance : kFbgemmDistances) {
    settings.push_back(serving(clients, [dim, distance] {
      return ::fbgemm::GenerateEmbeddingSpMDM<std::uint8_t, int, int, float, false>(
          dim, false, false, distance);
    }));
    settings.push_back(serving(clients, [dim, distance] {
      return ::fbgemm::GenerateEmbeddingSpMDM<std::uint8_t, int, int, float, true>(dim, false,
                                                                                   false, distance);
    }));
  }
  peer = settings[index_of_fastest(settings, prepare)];
  peer();
  const std::vector<float> expected = clients[0].out();
  ours();
  check(clients[0].out() == expected, "a result differs from FBGEMM's");
#endif
  const std::size_t calls = kLookupsPerTurn / (traffic.bags * traffic.lookups);
  state.counters["ns/call"] =
      compare(state, ours, {{"FBGEMM", peer}}, prepare) / static_cast<double>(calls);
}

void add_traffic(const std::string& table, Traffic traffic) {
  for (traffic.threads = 1; traffic.threads <= std::min<std::size_t>(num_threads(), 2);
       ++traffic.threads) {
    for (const std::size_t bags : {1U, 8U, 256U}) {
      traffic.bags = bags;
      add_case(concat("Generate and call, ", traffic.threads == 1 ? "one thread/" : "two threads/",
                      table, " ", traffic.dim, " x", traffic.lookups, " bags=", bags),
               [traffic](benchmark::State& state) { time_callers(state, traffic); });
    }
  }
}

}  // namespace

void register_cases() {
  for (const auto& [table, rows] : {std::pair{"large", 4'000'000U}, {"cached", 1000U}}) {
    for (const std::size_t dim : {32U, 64U, 128U}) {
      for (const std::size_t lookups : {1U, 20U}) add_traffic(table, {rows, dim, 0, lookups, 0});
    }
  }
}

}  // namespace quantjit::bench
