#include "support/jobs.h"

#include <quantjit/batch_norm.h>
#include <quantjit/conv2d.h>
#include <quantjit/embedding.h>
#include <quantjit/interaction.h>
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

/// A clamp's bounds are compiled into the kernel, so this gives each shape a kernel of its own.
Activation distinct_clamp(const JobSpec& job) { return {0, 100 + static_cast<float>(job.shape)}; }

template <WeightType kType>
Result<Job> linear_job(const JobSpec& job) {
  const LinearShape shape =
      job.large ? LinearShape{200, 150} : LinearShape{1 + job.shape % 63, 1 + job.shape / 63 % 8};
  const std::size_t rows = job.large ? 150 : 3;
  Random random(1);
  const auto layer =
      Linear::create(shape, random.gaussians(shape.inputs * shape.outputs), {},
                     {.weight_type = kType, .activation = distinct_clamp(job), .isa = job.isa});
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

template <bool kLocal>
Result<Job> conv_job(const JobSpec& job) {
  // Three groups make the small convolution depthwise.
  const std::size_t groups = job.large || job.shape % 2 == 0 ? 1 : 3;
  const Conv2dShape shape =
      job.large ? Conv2dShape{24, 32, {3, 3}} : Conv2dShape{3, 3 * (1 + job.shape % 5), {1, 2}};
  const Size2d image = job.large ? Size2d{12, 12} : Size2d{1, 3};
  const std::size_t batch = job.large ? 4 : 1;
  const std::size_t positions = job.large ? 100 : 2;
  const Conv2dOptions options{.groups = groups, .activation = distinct_clamp(job), .isa = job.isa};
  Random random(1);
  const std::vector<float> weights =
      random.gaussians((kLocal ? positions : 1) * shape.out_channels * shape.in_channels / groups *
                       shape.kernel.height * shape.kernel.width);
  const auto conv = [&] {
    if constexpr (kLocal) {
      return LocalConv2d::create(shape, image, weights, {}, options);
    } else {
      return Conv2d::create(shape, weights, {}, options);
    }
  }();
  if (!conv.ok()) return conv.status();
  const auto runner = [&, plan = *conv,
                       in = random.gaussians(batch * image.height * image.width *
                                             shape.in_channels)](std::size_t count) {
    return [=](std::span<float> out, Executor* executor) {
      if constexpr (kLocal) {
        return plan.run(in, count, out, {executor});
      } else {
        return plan.run(in, count, image, out, {executor});
      }
    };
  };
  return Job{{conv->isa(), conv->isa_reason()},
             batch * positions * shape.out_channels,
             runner(batch),
             runner(batch + 1)};
}

Result<Job> batch_norm_job(const JobSpec& job) {
  const std::size_t channels = job.large ? 20 : 1 + job.shape % 100;
  const std::size_t batch = job.large ? 2000 : 2;
  const BatchNormOptions options{.activation = distinct_clamp(job), .isa = job.isa};
  const std::vector<float> ones(channels, 1);
  const auto training = BatchNormTraining::create(channels, options);
  if (!training.ok()) return training.status();
  const auto inference = BatchNorm::create({ones, ones}, options);
  if (!inference.ok()) return inference.status();
  const auto runner = [first = *training, second = *inference,
                       in = Random(1).gaussians(batch * 4 * channels)](std::size_t count) {
    return [=](std::span<float> out, Executor* executor) {
      std::array<std::byte, 1 << 18> scratch;  // NOLINT(*-member-init)
      Status status = first.run(in, {count, 4}, out, {}, {executor, scratch});
      return status.ok() ? second.run(out, {count, 4}, out, {executor}) : std::move(status);
    };
  };
  return Job{{training->isa(), training->isa_reason()},
             batch * 4 * channels,
             runner(batch),
             runner(batch + 1)};
}

Result<Job> interaction_job(const JobSpec& job) {
  const DotInteractionShape shape =
      job.large ? DotInteractionShape{27, 32}
                : DotInteractionShape{2 + job.shape % 7, 1 + job.shape / 7 % 1499};
  const std::size_t batch = job.large ? 300 : 1;
  const auto plan = DotInteraction::create(shape, {.isa = job.isa});
  if (!plan.ok()) return plan.status();
  std::vector<float> in = Random(1).gaussians(job.large ? batch * shape.features * shape.dim : 14);
  in.resize(batch * shape.features * shape.dim, 0.5F);
  const auto runner = [&in, pairs = *plan](std::size_t count) {
    return [=](std::span<float> out, Executor* executor) {
      return pairs.run(in, count, out, {.executor = executor});
    };
  };
  return Job{
      {plan->isa(), plan->isa_reason()}, batch * plan->outputs(), runner(batch), runner(batch + 1)};
}

Result<Job> top_k_job(const JobSpec& job) {
  const TableSpec spec{job.large ? 5000U : 2U, job.large ? 16 : 1 + job.shape % 97, RowFormat::int8,
                       RowLayout::pytorch, job.large ? 0 : 105 + job.shape / 97};
  const std::size_t batch = job.large ? 9 : 1;
  const auto table =
      EmbeddingTable::quantize(Random(1).gaussians(spec.rows * spec.dim), spec, {.isa = job.isa});
  const auto plan = table.ok() ? TopK::create(*table, {job.isa}) : Result<TopK>(table.status());
  if (!plan.ok()) return plan.status();
  const auto runner = [&, search = *plan](std::size_t count) {
    return [=, queries = Random(2).gaussians(batch * spec.dim)](std::span<float> out,
                                                                Executor* executor) {
      std::array<std::byte, 1 << 18> scratch;  // NOLINT(*-member-init)
      std::array<std::int64_t, 20> rows{};
      return search.run(queries, count, 2, out, rows, {.executor = executor, .scratch = scratch});
    };
  };
  return Job{{plan->isa(), plan->isa_reason()}, 2 * batch, runner(batch), runner(batch + 1)};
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
          {"fp16_linear", linear_job<WeightType::float16>},
          {"conv2d", conv_job<false>},
          {"local_conv2d", conv_job<true>},
          {"batch_norm", batch_norm_job},
          {"interaction", interaction_job},
          {"top_k", top_k_job}};
}

}  // namespace quantjit::test
