#include <quantjit/top_k.h>

#include "selftest/battery.h"

namespace quantjit::tool {
namespace {

void search(Trial& trial, const TableSpec& spec, std::size_t batch, bool has_filters) {
  constexpr std::size_t kResults = 7;
  constexpr std::size_t kExcluded = 40;
  const EmbeddingTable table = unwrap(EmbeddingTable::quantize(
      trial.inputs.floats(spec.rows * spec.dim), spec, {.isa = trial.isa}));
  const TopK plan = trial.plan(TopK::create(table, trial.placed(TopKOptions())));
  const std::vector<float> queries = trial.inputs.floats(batch * spec.dim);
  std::vector<std::uint8_t> allow(has_filters ? batch * ceil_div(spec.rows, 8) : 0);
  for (std::uint8_t& bits : allow) bits = static_cast<std::uint8_t>(trial.inputs.below(256));
  std::vector<std::int32_t> exclude(has_filters ? batch * kExcluded : 0);
  for (std::int32_t& row : exclude) row = static_cast<std::int32_t>(trial.inputs.below(spec.rows));
  std::vector<float> scores(batch * kResults);
  std::vector<std::int64_t> rows(scores.size());

  cuda::Staging& staged = trial.staged;
  std::optional<DeviceStatus> status;
  if (!trial.device.is_cpu()) status = unwrap(DeviceStatus::create(trial.device));
  TopKRunOptions options{.allow = staged(allow),
                         .allow_format = MaskFormat::bits,
                         .exclude = staged(exclude),
                         .executor = trial.executor,
                         .status = status ? &*status : nullptr};
  options.scratch = staged.scratch(plan.scratch_size(batch, kResults, options));
  trial.finish(plan.run(staged(queries), batch, kResults, staged(scores), staged(rows), options));
  if (status) unwrap(status->collect(nullptr));
  trial.digest.add(ConstFloatSpan(scores));
  trial.digest.add_bytes(std::as_bytes(std::span(rows)));
}

}  // namespace

void add_top_k_cases(std::vector<Case>& cases) {
  cases.push_back({"top-k int8", [](Trial& trial) { search(trial, {2500, 68}, 19, false); }});
  cases.push_back({"top-k int4 filtered", [](Trial& trial) {
                     search(trial, {2500, 37, RowFormat::int4}, 12, true);
                   }});
  cases.push_back({"top-k float16", [](Trial& trial) {
                     search(trial, {900, 150, RowFormat::float16}, 2, true);
                   }});
}

}  // namespace quantjit::tool
