#include <cmath>
#include <random>

#include "model.h"

namespace dlrm {
namespace {

namespace qj = quantjit;

constexpr std::size_t kDim = 128;
constexpr std::size_t kHuge = 40'000'000;
constexpr std::array<std::size_t, 26> kRows = {
    kHuge, 39060, 17295, 7424, 20265, 3,  7122,  1543,  63,    kHuge,  3067956, 405282, 10,
    2209,  11938, 155,   4,    976,   14, kHuge, kHuge, kHuge, 590152, 12973,   108,    36};
constexpr std::array<float, kRows.size()> kLookups = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                                      6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

class RandomModel {
 public:
  void add_table(const std::string& name, std::size_t rows) {
    const auto table =
        must(qj::EmbeddingTable::quantize(values(rows * kDim, 0.1F), {.rows = rows, .dim = kDim}));
    must(writer.add(name,
                    must(qj::EmbeddingBag::create(table, {.offsets = qj::OffsetFormat::lengths}))));
  }

  void add_linear(const std::string& name, const qj::LinearShape& shape,
                  const qj::Activation& activation = {}) {
    const float size = std::sqrt(6 / static_cast<float>(shape.inputs));
    must(writer.add(
        name, must(qj::Linear::create(shape, values(shape.inputs * shape.outputs, size),
                                      values(shape.outputs, 0.1F), {.activation = activation}))));
  }

  void add_mlp(const char* pattern, const std::vector<std::size_t>& widths) {
    for (std::size_t i = 0; i + 1 < widths.size(); ++i)
      add_linear(numbered(pattern, i), {widths[i], widths[i + 1]}, qj::Activation::relu());
  }

  qj::ModelWriter writer;

 private:
  std::vector<float> values(std::size_t count, float size) {
    std::uniform_real_distribution<float> uniform(-size, size);
    std::vector<float> drawn(count);
    for (float& value : drawn) value = uniform(engine_);
    return drawn;
  }

  std::mt19937 engine_;
};

}  // namespace

void save_random_model(const std::string& path, std::size_t max_rows) {
  constexpr std::size_t kWidth = (kRows.size() + 1) * kDim;
  RandomModel model;
  for (std::size_t i = 0; i < kRows.size(); ++i)
    model.add_table(numbered(kTables, i) + "random", std::min(kRows[i], max_rows));
  model.add_mlp(kBottom, {13, 512, 256, kDim});
  for (std::size_t layer = 0; layer < 3; ++layer) {
    model.add_linear(numbered(kCrossV, layer), {kWidth, 512});
    model.add_linear(numbered(kCrossW, layer), {512, kWidth});
  }
  model.add_mlp(kTop, {kWidth, 1024, 1024, 512, 256});
  model.add_linear(kLastLayer, {256, 1});
  must(model.writer.add(kLookupCounts, kLookups, std::array{kLookups.size()}));
  must(model.writer.save(path));
}

}  // namespace dlrm
