#include "support/jobs.h"

#include <quantjit/embedding.h>

#include "support/expect.h"
#include "support/fuzz.h"

namespace quantjit::test {
namespace {

Result<Job> embedding_job(const JobSpec& job) {
  const std::size_t dim = 1 + job.shape % 200 + (job.large ? 63 : 0);
  const TableSpec spec{.rows = 4, .dim = dim, .row_stride = dim + 8 + job.shape / 200};
  Random random(1);
  const auto table =
      EmbeddingTable::quantize(random.gaussians(spec.rows * dim), spec, {.isa = job.isa});
  if (!table.ok()) return table.status();
  const auto bag = EmbeddingBag::create(*table, {.offsets = OffsetFormat::lengths, .isa = job.isa});
  if (!bag.ok()) return bag.status();
  const auto both = EmbeddingBagCollection::create(std::array{*bag, *bag});
  if (!both.ok()) return both.status();

  const std::vector<std::int32_t> lengths(job.large ? 400 : 2, job.large ? 30 : 2);
  std::vector<std::int64_t> indices(lengths.size() * static_cast<std::size_t>(lengths[0]));
  for (std::int64_t& index : indices) index = static_cast<std::int64_t>(random.between(0, 3));
  const auto runner = [&, plan = *both] {
    return [plan, indices, lengths](std::span<float> out, Executor* executor) {
      return plan.run({indices, lengths}, out, {.executor = executor});
    };
  };
  const auto good = runner();
  indices.back() = 4;
  return Job{{bag->isa(), bag->isa_reason()}, lengths.size() * dim, good, runner()};
}

}  // namespace

std::vector<float> Job::result(Executor* executor) const {
  std::vector<float> out(out_size);
  must(run(out, executor));
  return out;
}

std::vector<Operator> operators() { return {{"embedding", embedding_job}}; }

}  // namespace quantjit::test
