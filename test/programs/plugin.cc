// A shared library with quantjit inside, as a server's plug-in or a Python module would be.
#include <unistd.h>

#include <array>

#include <quantjit/embedding.h>

#include "base/cpu_facts.h"
#include "base/isa_table.h"

extern "C" void plugin_starts_the_pool() {
  if (quantjit::set_num_threads(2).ok())
    quantjit::default_pool().parallel_for(2, {[](void*, std::size_t) {}, nullptr});
}

extern "C" bool plugin_sees_the_cpu_rightly(bool has_avx2, bool has_avx512) {
  using namespace quantjit;
  const std::array<float, 2> row = {0, 255};
  const std::array<std::int32_t, 1> zero = {0};
  std::array<float, 2> out{};
  const auto bag = EmbeddingBag::create(*EmbeddingTable::quantize(row, {.rows = 1, .dim = 2}));
  return bag.ok() && bag->run({zero, zero}, out).ok() && out == row &&
         facts_of(bag->isa()).has(kAvx2) == has_avx2 &&
         facts_of(bag->isa()).has(kAvx512) == has_avx512 && cpu_facts().knows_caches &&
         static_cast<long>(cpu_facts().l1_bytes) == sysconf(_SC_LEVEL1_DCACHE_SIZE);
}
