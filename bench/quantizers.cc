// The row-wise quantizers on one thread, against FBGEMM's.
#include <quantjit/embedding_table.h>

#include "base/checks.h"
#include "ref/floats.h"
#include "ref/row_geometry.h"
#include "support/compare.h"
#include "support/data.h"
#include "support/fbgemm_lookup.h"

#ifdef QUANTJIT_WITH_PEERS
#include <fbgemm/QuantUtils.h>
#endif

namespace quantjit::bench {
namespace {

using Bytes = std::vector<std::uint8_t>;

template <class Source>
std::function<void()> fbgemm_quantizer([[maybe_unused]] const Source* weights,
                                       [[maybe_unused]] const TableSpec& spec,
                                       [[maybe_unused]] Bytes& packed) {
#ifdef QUANTJIT_WITH_PEERS
  check_fbgemm();
  const auto bits = static_cast<int>(ref::geometry_of(spec).bits);
  return [=, &packed, dim = static_cast<int>(spec.dim)] {
    bits == 8 ? ::fbgemm::FloatOrHalfToFused8BitRowwiseQuantizedSBFloat(weights, spec.rows, dim,
                                                                        packed.data())
              : ::fbgemm::FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(bits, weights, spec.rows,
                                                                       dim, packed.data());
  };
#else
  return {};
#endif
}

template <class Source>
void run(benchmark::State& state, const TableSpec& spec, FloatType type) {
  const std::vector<float> values = gaussians(spec.rows * spec.dim);
  std::vector<Source> source(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    ref::store_float(source.data(), type, i, values[i]);
  const ConstFloatSpan weights(source.data(), source.size(), type);
  Bytes expected(must(packed_size(spec)));
  must(quantize_rows(weights, spec, expected, {.isa = Isa::reference}));

  Bytes packed(expected.size());
  const std::function<void()> ours = [&] { must(quantize_rows(weights, spec, packed)); };
  const std::function<void()> peer = fbgemm_quantizer(source.data(), spec, packed);
  for (const auto& quantize : {ours, peer}) {
    if (!quantize) continue;
    std::fill(packed.begin(), packed.end(), 0);
    quantize();
    check(packed == expected, "a quantizer differs from the reference");
  }
  state.counters["GB/s read"] =
      static_cast<double>(weights.size_bytes()) / compare(state, ours, {{"FBGEMM", peer}});
}

}  // namespace

void register_cases() {
  for (const RowFormat format : {RowFormat::int8, RowFormat::int4, RowFormat::int2}) {
    for (const std::size_t dim : {32U, 100U, 256U}) {
      const TableSpec spec{.rows = 4'000'000 / dim, .dim = dim, .format = format};
      const std::string target = concat(" to ", spelling(format), " ", dim);
      add_case("quantizers/fp32" + target,
               [=](benchmark::State& state) { run<float>(state, spec, FloatType::float32); });
      add_case("quantizers/fp16" + target, [=](benchmark::State& state) {
        run<std::uint16_t>(state, spec, FloatType::float16);
      });
    }
  }
}

}  // namespace quantjit::bench
