// The linear suite: the layers of DLRM-DCNv2, quantization included.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/options.h"
#include "support/compare.h"
#include "support/data.h"
#include "support/linear_peers.h"
#include "support/peaks.h"

namespace quantjit::bench {
namespace {

using Run = std::function<void()>;

/// On x86 without VNNI, ONNX Runtime lets its products saturate. It always uses all that the CPU
/// has.
bool onnxruntime_saturates() {
  const auto cpu_has = [](CpuFeature feature) {
    return std::ranges::any_of(available_isas(),
                               [feature](Isa isa) { return facts_of(isa).has(feature); });
  };
  return cpu_has(kAvx2) && !cpu_has(kAvxVnni) && !cpu_has(kAvx512Vnni);
}

class LinearBench {
 public:
  LinearBench(const LinearShape& shape, std::size_t rows)
      : weights_(gaussians(shape.inputs * shape.outputs)),
        bias_(gaussians(shape.outputs)),
        in_(gaussians(rows * shape.inputs)),
        out_(rows * shape.outputs),
        problem_{shape, rows, weights_, bias_, in_.values, out_.values},
        multiply_adds_(static_cast<double>(rows * weights_.size())),
        calls_(std::clamp<std::size_t>(
            (std::size_t{1} << 27) / (std::max<std::size_t>(rows, 8) * weights_.size()), 1, 200)) {}

  void against_int8_peers(benchmark::State& state, Int8Mode mode) {
    const std::array<float, 1> one = {1};
    std::array<float, 1> nothing{};
    const Run fbgemm = checked(fbgemm_dynamic_linear(problem_), 0.05);
    const Run onnxruntime =
        checked(onnxruntime_linear(problem_), onnxruntime_saturates() ? 0.25 : 0.05);
    std::vector<Contender> rivals = {
        {"FBGEMM", fbgemm},
        {"ONNX RT", onnxruntime},
        {"empty call", onnxruntime_linear({{1, 1}, 1, one, one, one, nothing})}};
    const Run run = ours({.int8_mode = mode});
    if (mode == Int8Mode::accurate) {
      rivals.push_back({"peak", int8_peak(multiply_adds_)});
      rivals.push_back({"bare oneDNN", onednn_int8_product(problem_)});
      if (layer({}).isa() == Isa::amx) rivals.push_back({"VNNI", ours({.isa = Isa::avx512_vnni})});
    } else {
      rivals.push_back({"accurate", ours({})});
    }
    measure(state, run, rivals);
    state.counters["% error"] = percent_error(run);
    if (fbgemm) state.counters["% FBGEMM error"] = percent_error(fbgemm);
    if (onnxruntime) state.counters["x ONNX RT"].value -= state.counters["x empty call"].value;
    state.counters.erase("x empty call");
    state.counters["packed"] = static_cast<double>(layer({.int8_mode = mode}).packed_size()) /
                               static_cast<double>(weights_.size() + bias_.size() * sizeof(float));
  }

  void against_our_int8(benchmark::State& state, const LinearOptions& options) {
    measure(state, ours(options), {{"int8", ours({})}});
  }

  void against_fp16_peer(benchmark::State& state) {
    std::ranges::fill(bias_, 0);
    std::vector<Contender> rivals = {{"FBGEMM", checked(fbgemm_fp16_gemm(problem_), 1e-3)},
                                     {"peak", fp32_peak(multiply_adds_)}};
    measure(state, ours({.weight_type = WeightType::float16}), rivals);
  }

  void on_all_threads(benchmark::State& state) {
    measure(state, ours({}, &default_pool()), {{"one thread", ours({})}});
    state.counters["threads"] = static_cast<double>(num_threads());
  }

 private:
  Linear layer(const LinearOptions& options) const {
    return must(Linear::create(problem_.shape, weights_, bias_, options));
  }

  /// The reference is slow and the rows are independent, so the last few stand for all.
  std::vector<float> last_rows(LinearOptions options) const {
    const std::size_t rows = std::min<std::size_t>(problem_.rows, 7);
    std::vector<float> out(rows * problem_.shape.outputs);
    options.isa = Isa::reference;
    must(layer(options).run(problem_.in.last(rows * problem_.shape.inputs), rows, out));
    return out;
  }

  Run ours(const LinearOptions& options, Executor* executor = nullptr) const {
    const Linear plan = layer(options);
    Run run = [this, plan, executor,
               scratch = std::vector<std::byte>(plan.scratch_size(problem_.rows))]() mutable {
      must(plan.run(problem_.in, problem_.rows, problem_.out,
                    {.executor = executor, .scratch = scratch}));
    };
    check_result(run, problem_.out, last_rows(options), 0);
    return run;
  }

  /// The tolerance is relative to the size of a typical output.
  Run checked(const Run& peer, double tolerance) const {
    check_result(peer, problem_.out, last_rows({.weight_type = WeightType::float32}),
                 tolerance * std::sqrt(problem_.shape.inputs));
    return peer;
  }

  /// The relative L2 error, that of the weights included.
  double percent_error(const Run& run) const {
    std::vector<float> exact(problem_.out.size());
    must(layer({.weight_type = WeightType::float32}).run(problem_.in, problem_.rows, exact));
    run();
    double error = 0;
    double norm = 0;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      error += std::pow(problem_.out[i] - exact[i], 2);
      norm += std::pow(exact[i], 2);
    }
    return 100 * std::sqrt(error / norm);
  }

  /// Each side first runs untimed, so that it finds its own weights in the cache.
  void measure(benchmark::State& state, const Run& run, std::vector<Contender> rivals) const {
    for (Contender& rival : rivals) rival.run = repeated(rival.run, calls_);
    const double time = compare(state, repeated(run, calls_), rivals, {}, Warmth::warm) /
                        static_cast<double>(calls_);
    state.counters["us"] = time / 1000;
    state.counters["GOP/s"] = 2 * multiply_adds_ / time;
  }

  std::vector<float> weights_;
  std::vector<float> bias_;
  AlignedFloats in_;
  AlignedFloats out_;
  LinearProblem problem_;
  double multiply_adds_;
  std::size_t calls_;
};

void add_cases(const LinearShape& shape, std::size_t rows, bool is_large) {
  const auto add = [&](const std::string& group,
                       const std::function<void(LinearBench&, benchmark::State&)>& body) {
    add_case(concat(group, "/", shape.inputs, "x", shape.outputs, " M=", rows),
             [=](benchmark::State& state) {
               LinearBench bench(shape, rows);
               body(bench, state);
             });
  };
  const auto variant = [](const LinearOptions& options) {
    return [options](LinearBench& bench, benchmark::State& state) {
      bench.against_our_int8(state, options);
    };
  };
  for (const Int8Mode mode : enumerators<Int8Mode>()) {
    add(concat("linear ", spelling(mode), is_large ? "" : " thin"),
        [mode](LinearBench& bench, benchmark::State& state) {
          bench.against_int8_peers(state, mode);
        });
  }
  add("linear fp16", &LinearBench::against_fp16_peer);
  if (!is_large) return;
  add("linear groups of 128", variant({.weight_group = 128, .activation_group = 128}));
  add("linear int4", variant({.weight_type = WeightType::int4}));
  add("linear int8 all threads", &LinearBench::on_all_threads);
}

}  // namespace

void register_cases() {
  for (const LinearShape shape : {LinearShape{512, 256},
                                  {479, 1024},
                                  {1024, 1024},
                                  {3456, 512},
                                  {512, 3456},
                                  {13, 512},
                                  {256, 1}}) {
    for (const std::size_t rows : {1U, 4U, 16U, 64U, 256U})
      add_cases(shape, rows, shape.inputs * shape.outputs > 100'000);
  }
}

}  // namespace quantjit::bench
