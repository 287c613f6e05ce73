#include <cmath>

#include "fuzz/harness.h"

namespace quantjit::test {
namespace {

constexpr std::size_t kMostFuzzedChannels = 2000;

class Script {
 public:
  explicit Script(Play& play)
      : play_(play),
        options_{sizeof(options_),
                 play.size(1, 150),
                 play.or_any(1e-5F),
                 play.choice<ChannelLayout>(),
                 play.choice<FloatType>(),
                 play.activation(),
                 play.isa(),
                 {},
                 play.up_to(1),
                 0},
        channels_(std::min(options_.channels, kMostFuzzedChannels)),
        batch_(play.size(0, 9)),
        spatial_(play.size(0, channels_ < 5 ? 1500 : 40)),
        in_(play.floats(batch_ * channels_ * spatial_, options_.type)) {
    // The C API takes the per-channel arrays without sizes and trusts the number of channels. So a
    // number that it accepts must match the arrays; only one that it refuses may be hostile.
    if (options_.channels <= kNormChannels.high) options_.channels = channels_;
  }

  void infer_and_fold() {
    std::vector<float> variance = play_.values(channels_);
    for (float& value : variance) value = std::abs(value);
    if (channels_ != 0) variance[0] = play_.or_any(variance[0]);
    const qj_batch_norm_parameters parameters{per_channel(), play_.input(variance), optional(),
                                              optional()};
    Owned<qj_batch_norm, qj_batch_norm_free> layer;
    if (play_.ok(qj_batch_norm_create(&parameters, &options_, &layer.handle, play_.error()))) {
      play_.expect_isa(qj_batch_norm_isa(layer.handle));
      const qj_floats out = play_.output(in_.size, options_.type);
      const qj_run_options run = play_.run_options(0);
      if (play_.ok(
              qj_batch_norm_run(layer.handle, in_, batch_, spatial_, out, &run, play_.error())))
        play_.expect_same(out);
    }
    const qj_floats weights = play_.output(channels_ * play_.between(0, 5), QJ_FLOAT32);
    play_.ok(qj_fold_batch_norm(&parameters, &options_, static_cast<float*>(weights.data),
                                weights.size, play_.writable<float>(channels_).data(),
                                play_.error()));
    play_.expect_same(weights);
  }

  void train() {
    Owned<qj_batch_norm_training, qj_batch_norm_training_free> layer;
    if (!play_.ok(qj_batch_norm_training_create(&options_, &layer.handle, play_.error()))) return;
    play_.expect_isa(qj_batch_norm_training_isa(layer.handle));
    const qj_run_options run = play_.run_options(qj_batch_norm_training_scratch_size(layer.handle));
    const auto running = play_.writable<float>(2 * channels_);
    const auto statistics = play_.writable<double>(2 * channels_);
    const qj_training_step step{sizeof(step),
                                optional(),
                                optional(),
                                running.data(),
                                running.data() + channels_,
                                play_.or_any(0.1F),
                                statistics.data(),
                                statistics.data() + channels_,
                                play_.flip() ? accumulate(layer.handle, run) : nullptr,
                                play_.up_to(1),
                                0};
    const qj_floats out = play_.output(in_.size, options_.type);
    if (play_.ok(qj_batch_norm_training_run(layer.handle, in_, batch_, spatial_, out, &step, &run,
                                            play_.error()))) {
      play_.expect_same(out);
    }
    play_.expect_same({running.data(), running.size(), QJ_FLOAT32});
    play_.expect_same(statistics);
  }

 private:
  const float* per_channel() { return play_.input(play_.values(channels_)); }
  const float* optional() { return play_.flip() ? per_channel() : nullptr; }

  const qj_moments* accumulate(const qj_batch_norm_training* layer, const qj_run_options& run) {
    const auto moments = play_.writable<qj_moments>(channels_);
    std::fill(moments.begin(), moments.end(),
              qj_moments{play_.size(0, 3), play_.or_any(0), play_.or_any(0)});
    play_.ok(qj_batch_norm_training_accumulate(layer, in_, batch_, spatial_, moments.data(), &run,
                                               play_.error()));
    return moments.data();
  }

  Play& play_;
  qj_batch_norm_options options_;
  std::size_t channels_;
  std::size_t batch_;
  std::size_t spatial_;
  qj_const_floats in_;
};

}  // namespace

void run_script(Play& play) {
  Script script(play);
  if (play.flip()) {
    script.train();
  } else {
    script.infer_and_fold();
  }
}

}  // namespace quantjit::test
