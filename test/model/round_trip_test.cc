// What is saved on one instruction set gives the same bits when loaded on any other.
#include <sys/resource.h>

#include <cmath>
#include <csignal>

#include <quantjit/model_file.h>

#include "model/files.h"
#include "server/process.h"
#include "support/fuzz.h"
#include "support/isas.h"

namespace quantjit::test {
namespace {

using Floats = std::vector<float>;
using RoundTrip = WithFolder;

constexpr std::array<std::int32_t, 4> kRowMap = {2, -1, 0, 1};
constexpr Conv2dShape kConvShape{4, 6, {2, 3}};

/// One of everything, with options away from their defaults. test/data/version1.safetensors holds
/// these, so they must stay as they are; a new kind of entry gets a new file.
struct Layers {
  static Layers make(Isa isa) {
    Random random(1);
    const auto linear = [&](LinearOptions options) {
      options.isa = isa;
      const Floats weights = random.gaussians(std::size_t{45} * 19);
      return must(Linear::create({45, 19}, weights, random.gaussians(19), options));
    };
    const auto table = must(
        EmbeddingTable::quantize(random.gaussians(15), {3, 5, RowFormat::int4, RowLayout::tbe, 9}));
    const Conv2dOptions conv{{2, 1}, {1, 0, 2, 1}, {1, 2}, 2, {-1, 6}, isa};
    const Floats filters = random.gaussians(72);
    const Floats local_filters = random.gaussians(std::size_t{72} * 6);
    const Floats values = random.gaussians(6);
    return {must(EmbeddingBag::create(table, {Pooling::mean,
                                              OffsetFormat::lengths,
                                              WeightFormat::positional,
                                              {},
                                              -1,
                                              Pruning::minus_one,
                                              kRowMap,
                                              OnBadIndex::skip,
                                              isa})),
            {linear({}),
             linear({.weight_scales = WeightScales::per_tensor,
                     .weight_range = WeightRange::with_zero_points}),
             linear({WeightType::int4,
                     32,
                     64,
                     {},
                     WeightRange::with_zero_points,
                     Activation::relu(),
                     3,
                     {FloatType::float16, -2, Overflow::saturate}}),
             linear({.weight_type = WeightType::bfloat16}),
             linear({.weight_type = WeightType::float32})},
            must(Conv2d::create(kConvShape, filters, values, conv)),
            must(Conv2d::create({3, 6, {1, 2}}, std::span(filters).first(12), {},
                                {.groups = 3, .isa = isa})),
            must(LocalConv2d::create(kConvShape, {3, 5}, local_filters, values, conv)),
            must(BatchNorm::create(
                {values, Floats{1, 2, 3, 4, 0, INFINITY}, values},
                {ChannelLayout::channels_last, FloatType::float32, 1e-3, {.max = 2}, isa})),
            values};
  }

  static Layers load(const std::string& path, const LoadOptions& options) {
    const ModelFile file = must(ModelFile::open(path));
    Layers layers{must(file.embedding_bag("bag", options)),
                  {},
                  must(file.conv2d("conv", options)),
                  must(file.conv2d("depthwise", options)),
                  must(file.local_conv2d("local", options)),
                  must(file.batch_norm("norm", options)),
                  must(file.floats("plain"))};
    for (int i = 0; i < 5; ++i)
      layers.linears.push_back(must(file.linear("linear." + std::to_string(i), options)));
    EXPECT_EQ(file.entries().size(), 11U);
    return layers;
  }

  Status save(const std::string& path) const {
    ModelWriter writer;
    must(writer.add("bag", bag));
    for (std::size_t i = 0; i < linears.size(); ++i)
      must(writer.add("linear." + std::to_string(i), linears[i]));
    must(writer.add("conv", conv));
    must(writer.add("depthwise", depthwise));
    must(writer.add("local", local));
    must(writer.add("norm", norm));
    must(writer.add("plain", plain, std::array<std::size_t, 2>{2, 3}));
    return writer.save(path);
  }

  Floats results() const {
    const Floats in = Random(2).gaussians(90);
    Floats all = plain;
    const auto append = [&](FloatType type, const auto& run) {
      Floats out(100);
      must(run(FloatSpan(out.data(), out.size(), type), std::span(out)));
      all.insert(all.end(), out.begin(), out.end());
    };
    append(FloatType::float32, [&](FloatSpan out, auto) {
      return bag.run({std::array{0, 1, 3, -1, 9, 2}, std::array{5, 1}, in}, out);
    });
    for (const Linear& layer : linears)
      append(layer.options().output.type,
             [&](FloatSpan out, auto) { return layer.run(in, 2, out); });
    append(FloatType::float32, [&](FloatSpan, auto out) { return conv.run(in, 1, {3, 5}, out); });
    append(FloatType::float32, [&](FloatSpan, auto out) {
      return depthwise.run(in, 1, {3, 5}, out);
    });
    append(FloatType::float32, [&](FloatSpan, auto out) { return local.run(in, 1, out); });
    append(FloatType::float32, [&](FloatSpan out, auto) { return norm.run(in, {3, 5}, out); });
    return all;
  }

  EmbeddingBag bag;
  std::vector<Linear> linears;
  Conv2d conv;
  Conv2d depthwise;
  LocalConv2d local;
  BatchNorm norm;
  Floats plain;
};

TEST_F(RoundTrip, TheFileAndItsResultsAreTheSameOnEveryInstructionSet) {
  const Layers original = Layers::make(Isa::reference);
  must(original.save(path("first")));
  for (const Isa isa : tested_isas()) {
    must(Layers::make(isa).save(path()));
    EXPECT_EQ(contents_of(path()), contents_of(path("first"))) << isa_name(isa);
    for (const TableMemory memory : {TableMemory::mapped, TableMemory::huge_pages}) {
      const Layers loaded = Layers::load(path(), {memory, isa});
      EXPECT_EQ(loaded.linears[0].isa(), isa);
      EXPECT_TRUE(same_bits(loaded.results(), original.results()));
    }
  }
}

TEST_F(RoundTrip, FormatVersion1LoadsForGood) {
  EXPECT_TRUE(same_bits(Layers::load(QUANTJIT_TEST_DATA "/version1.safetensors", {}).results(),
                        Layers::make(Isa::reference).results()));
}

TEST_F(RoundTrip, AModelThatVersion1CanExpressIsStillWrittenAsItWas) {
  must(Layers::make(Isa::reference).save(path()));
  EXPECT_EQ(contents_of(path()), contents_of(QUANTJIT_TEST_DATA "/version1.safetensors"));
}

TEST_F(RoundTrip, LoadingLosesNoOption) {
  must(Layers::load(QUANTJIT_TEST_DATA "/version1.safetensors", {}).save(path()));
  EXPECT_EQ(contents_of(path()), contents_of(QUANTJIT_TEST_DATA "/version1.safetensors"));
}

TEST_F(RoundTrip, AFileMayBeReplacedWhileItsTablesAreInUse) {
  must(Layers::make(Isa::reference).save(path()));
  const Layers loaded = Layers::load(path(), {});
  const Floats before = loaded.results();
  must(loaded.save(path()));
  must(ModelWriter().save(path()));
  EXPECT_TRUE(same_bits(loaded.results(), before));
}

TEST_F(RoundTrip, AFullDiskOrAKillLeavesTheOldFileWhole) {
  write("old");
  const Layers layers = Layers::make(Isa::reference);
  const auto save_within_limit = [&](void (*on_limit)(int)) {
    return passes_in_child([&] {
      const rlimit limit{6000, 6000};
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, on_limit);
      EXPECT_TRUE(fails_with(layers.save(path()), "cannot write", StatusCode::io_error));
    });
  };
  EXPECT_TRUE(save_within_limit(SIG_IGN));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path("")), {}), 1);
  EXPECT_FALSE(save_within_limit([](int /*signal*/) { raise(SIGKILL); }));
  EXPECT_EQ(contents_of(path()), "old");
}

TEST_F(RoundTrip, BadNamesAndPathsAreRefused) {
  const Layers layers = Layers::make(Isa::reference);
  ModelWriter writer;
  must(writer.add("a", layers.linears[0]));
  EXPECT_TRUE(fails_with(writer.add("a", layers.norm), "is taken"));
  EXPECT_TRUE(fails_with(writer.add("a.zero_points", Floats{1}, {}), "'a.zero_points' is taken"));
  EXPECT_TRUE(fails_with(writer.add("\xff", layers.norm), "UTF-8"));
  EXPECT_TRUE(fails_with(writer.add("b", Floats(5), std::array<std::size_t, 1>{6}), "holds 5"));
  EXPECT_TRUE(
      fails_with(writer.save(path("no/such/folder")), "cannot create", StatusCode::io_error));
  EXPECT_TRUE(fails_with(writer.save(path("")), "not a regular file", StatusCode::io_error));
  must(writer.save(path()));
  const ModelFile file = must(ModelFile::open(path()));
  EXPECT_TRUE(fails_with(file.linear("b"), "no entry 'b'"));
  EXPECT_TRUE(fails_with(file.table("a"), "'a' is a linear, not a table"));
}

TEST_F(RoundTrip, NoDamageToTheHeaderDoesHarm) {
  const std::string whole = contents_of(QUANTJIT_TEST_DATA "/version1.safetensors");
  std::size_t loaded = 0;
  for_each_seed(1500, [&](Random& random) {
    std::string damaged = whole;
    std::size_t place = random.between(0, whole.rfind("}} "));
    if (!random.one_in(4))
      place = std::min(damaged.find_first_of("0123456789", place), damaged.size() - 1);
    damaged[place] = random.pick({'0', '1', '9', '-', '"', '\0', 'e'});
    const Result<ModelFile> file = ModelFile::open(write(damaged));
    if (!file.ok()) {
      EXPECT_EQ(file.status().code(), StatusCode::bad_file) << file.status().message();
      return;
    }
    ++loaded;
    for (const ModelEntry& entry : file->entries()) {
      for (const Status& status :
           {file->embedding_bag(entry.name).status(), file->linear(entry.name).status(),
            file->conv2d(entry.name).status(), file->local_conv2d(entry.name).status(),
            file->batch_norm(entry.name).status()}) {
        ASSERT_NE(status.code(), StatusCode::internal) << status.message();
      }
    }
  });
  EXPECT_GT(loaded, 0U);
}

}  // namespace
}  // namespace quantjit::test
