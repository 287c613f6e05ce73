#include "support/jobs.h"

#include <quantjit/embedding.h>
#include <quantjit/linear.h>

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

template <WeightType kType>
Result<Job> linear_job(const JobSpec& job) {
  const LinearShape shape =
      job.large ? LinearShape{200, 150} : LinearShape{1 + job.shape % 63, 1 + job.shape / 63 % 8};
  const float ceiling = 100 + static_cast<float>(job.shape);
  const std::size_t rows = job.large ? 150 : 3;
  Random random(1);
  const auto layer =
      Linear::create(shape, random.gaussians(shape.inputs * shape.outputs), {},
                     {.weight_type = kType, .activation = {0, ceiling}, .isa = job.isa});
  if (!layer.ok()) return layer.status();
  const auto runner = [plan = *layer,
                       in = random.gaussians(rows * shape.inputs)](std::size_t count) {
    return [plan, in, count](std::span<float> out, Executor* executor) {
      std::array<std::byte, 1 << 17> scratch;  // NOLINT(*-member-init)
      return plan.run(in, count, out, {.executor = executor, .scratch = scratch});
    };
  };
  return Job{
      {layer->isa(), layer->isa_reason()}, rows * shape.outputs, runner(rows), runner(rows + 1)};
}

}  // namespace

std::vector<float> Job::result(Executor* executor) const {
  std::vector<float> out(out_size);
  must(run(out, executor));
  return out;
}

std::vector<Operator> operators() {
  return {{"embedding", embedding_job},
          {"int8_linear", linear_job<WeightType::int8>},
          {"fp16_linear", linear_job<WeightType::float16>}};
}

}  // namespace quantjit::test
