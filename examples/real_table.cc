// Maps a table that PyTorch packed, pools bags from it in place, and compares with PyTorch's own
// results. `scripts/real-models` writes the files and runs this.
//
//   real_table DIRECTORY DIMENSION
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include <quantjit/embedding.h>

namespace qj = quantjit;

namespace {

[[noreturn]] void quit(const std::string& reason) {
  std::fprintf(stderr, "real_table: %s\n", reason.c_str());
  std::exit(1);
}

template <class T>
T must(qj::Result<T> result) {
  if (!result.ok()) quit(result.status().message());
  return *std::move(result);
}

void must(const qj::Status& status) {
  if (!status.ok()) quit(status.message());
}

/// The mapping is read-only, and lasts as long as the process.
template <class T>
std::span<const T> map_file(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY);
  const auto size = static_cast<std::size_t>(lseek(file, 0, SEEK_END));
  const void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) quit("cannot map " + path);
  close(file);
  return {static_cast<const T*>(data), size / sizeof(T)};
}

double relative_error(std::span<const float> actual, std::span<const float> expected) {
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

bool pools_like_pytorch(const qj::EmbeddingTable& table, const std::string& directory) {
  const auto indices = map_file<std::int64_t>(directory + "/indices.i64");
  const auto offsets = map_file<std::int64_t>(directory + "/offsets.i64");
  const auto expected = map_file<float>(directory + "/pooled.f32");

  const auto to_fp32 = must(qj::EmbeddingBag::create(table));
  std::vector<float> pooled(expected.size());
  must(to_fp32.run({indices, offsets}, pooled));
  const double fp32_error = relative_error(pooled, expected);

  const auto to_fp16 = must(qj::EmbeddingBag::create(table, {.output = {qj::FloatType::float16}}));
  std::vector<qj::Float16> halves(expected.size());
  must(to_fp16.run({indices, offsets}, halves));
  std::transform(halves.begin(), halves.end(), pooled.begin(),
                 [](qj::Float16 x) { return to_float(x); });
  const double fp16_error = relative_error(pooled, expected);

  std::printf("%zu bags on %s; relative difference from PyTorch: %.1e in fp32, %.1e in fp16\n",
              offsets.size(), std::string(isa_name(to_fp32.isa())).c_str(), fp32_error, fp16_error);
  return fp32_error < 2e-5 && fp16_error < 0x1p-11;
}

double percent_error(std::span<const float> weights, const qj::TableSpec& spec,
                     qj::RangeMethod range = qj::RangeMethod::min_max) {
  std::vector<float> values(weights.size());
  must(must(qj::EmbeddingTable::quantize(weights, spec, {range, &qj::default_pool()}))
           .dequantize(values));
  return 100 * relative_error(values, weights);
}

void show_inline_rows(std::span<const float> weights, qj::TableSpec spec) {
  const double plain = percent_error(weights, spec);
  spec.format = qj::RowFormat::int8_inline;
  const double inlined = percent_error(weights, spec);
  std::printf("8 bits: error %.2f%% as int8, %.2f%% as int8_inline, which is %.2f times as much\n",
              plain, inlined, inlined / plain);
}

void show_range_search(std::span<const float> weights, qj::TableSpec spec) {
  for (const int bits : {4, 2}) {
    spec.format = bits == 4 ? qj::RowFormat::int4 : qj::RowFormat::int2;
    std::printf("%d bits: error %.2f%% with min_max, %.2f%% with min_error\n", bits,
                percent_error(weights, spec),
                percent_error(weights, spec, qj::RangeMethod::min_error));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) quit("usage: real_table DIRECTORY DIMENSION");
  const std::string directory = argv[1];
  const std::size_t dim = std::strtoul(argv[2], nullptr, 10);
  const auto packed = map_file<std::uint8_t>(directory + "/table.u8");
  const qj::TableSpec spec{.rows = packed.size() / must(qj::packed_size({.rows = 1, .dim = dim})),
                           .dim = dim};
  if (!pools_like_pytorch(must(qj::EmbeddingTable::from_packed(packed, spec)), directory)) {
    quit("the results differ by more than rounding");
  }

  const auto weights = map_file<float>(directory + "/weights.f32");
  const auto ours = must(qj::EmbeddingTable::quantize(weights, spec));
  if (!std::equal(packed.begin(), packed.end(), ours.packed().begin()))
    quit("the packed bytes differ");
  std::printf("%zu x %zu: quantizing gives PyTorch's bytes\n", spec.rows, spec.dim);
  if (dim >= 32) show_inline_rows(weights, spec);
  show_range_search(weights, spec);
}
