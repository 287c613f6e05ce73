// How long it takes from a file's name to plans for all its tables.
#include <sys/mman.h>

#include <filesystem>

#include <quantjit/model_file.h>

#include "base/error.h"
#include "support/compare.h"

namespace quantjit::bench {
namespace {

void open_model(benchmark::State& state) {
  constexpr TableSpec kSpec{.rows = 1'200'000, .dim = 128};
  const std::size_t size = must(packed_size(kSpec));
  void* zeros = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(zeros != MAP_FAILED, "no memory for a table");
  ModelWriter writer;
  for (int i = 0; i < 26; ++i)
    must(writer.add(concat(i), must(EmbeddingTable::from_packed(
                                   {static_cast<std::uint8_t*>(zeros), size}, kSpec))));
  const std::string path =
      std::filesystem::temp_directory_path() / "quantjit-benchmark.safetensors";
  must(writer.save(path));
  munmap(zeros, size);

  const auto open = [&] {
    const ModelFile file = must(ModelFile::open(path));
    for (const ModelEntry& entry : file.entries()) must(file.embedding_bag(entry.name));
  };
  state.counters["ms"] = compare(state, open, {}) / 1e6;
  std::filesystem::remove(path);
}

}  // namespace

void register_cases() { add_case("model file/4 GB open", open_model); }

}  // namespace quantjit::bench
