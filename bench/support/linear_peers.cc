#include "support/linear_peers.h"

#ifdef QUANTJIT_WITH_PEERS

#include <ATen/Parallel.h>
#include <fbgemm/Fbgemm.h>
#include <fbgemm/FbgemmFP16.h>
#include <fbgemm/QuantUtils.h>
#include <onnxruntime_cxx_api.h>

#include <cmath>
#include <dnnl.hpp>
#include <random>

#include "support/compare.h"
#include "support/fbgemm_lookup.h"

namespace quantjit::bench {
namespace {

namespace fb = ::fbgemm;

/// Symmetric and per output channel, as ours are by default.
struct Int8Weights {
  explicit Int8Weights(const LinearProblem& problem) {
    for (std::size_t n = 0; n < problem.shape.outputs; ++n) {
      const auto row = problem.weights.subspan(n * problem.shape.inputs, problem.shape.inputs);
      scales.push_back(std::max(std::ranges::max(row), -std::ranges::min(row)) / 127);
      sums.push_back(0);
      for (const float weight : row) {
        codes.push_back(static_cast<std::int8_t>(std::lrint(weight / scales.back())));
        sums.back() += codes.back();
      }
    }
  }

  std::vector<std::int8_t> codes;
  std::vector<float> scales;
  std::vector<std::int32_t> sums;
};

/// FBGEMM runs AVX-512 VNNI on vectors of either width. It has no kernel for AVX-VNNI.
bool fbgemm_uses_vnni() {
  const fb::inst_set_t isa = fb::fbgemmInstructionSet();
  return isa == fb::inst_set_t::avx512_vnni || isa == fb::inst_set_t::avx512_vnni_ymm;
}

class FbgemmLinear {
 public:
  explicit FbgemmLinear(const LinearProblem& problem)
      : problem_(problem),
        m_(static_cast<int>(problem.rows)),
        k_(static_cast<int>(problem.shape.inputs)),
        n_(static_cast<int>(problem.shape.outputs)),
        largest_code_(fbgemm_uses_vnni() ? 255 : 127),
        weights_(problem),
        packed_(fb::matrix_op_t::Transpose, k_, n_, weights_.codes.data(), k_),
        zero_points_(problem.shape.outputs),
        row_sums_(static_cast<std::size_t>(PackA::rowOffsetBufferSize())),
        packed_in_(static_cast<std::size_t>(PackA::packedBufferSize()) + 64) {}

  void run() {
    float low = 0;
    float high = 0;
    fb::FindMinMax(problem_.in.data(), &low, &high, std::ssize(problem_.in));
    const auto grid = fb::ChooseQuantizationParams(low, high, 0, largest_code_);
    std::uint8_t* aligned =
        packed_in_.data() + (0 - reinterpret_cast<std::uintptr_t>(packed_in_.data())) % 64;
    PackA in(fb::matrix_op_t::NoTranspose, m_, k_, problem_.in.data(), k_, aligned, grid.scale,
             grid.zero_point, 1, row_sums_.data());
    fb::DoNothing<float, float> last;
    const fb::ReQuantizeForFloat<false, fb::QuantizationGranularity::OUT_CHANNEL> finish(
        last, grid.scale, weights_.scales.data(), grid.zero_point, zero_points_.data(),
        in.getRowOffsetBuffer(), weights_.sums.data(), problem_.bias.data(),
        static_cast<std::uint32_t>(n_));
    fb::fbgemmPacked(in, packed_, problem_.out.data(),
                     reinterpret_cast<std::int32_t*>(problem_.out.data()),
                     static_cast<std::uint32_t>(n_), finish, 0, 1);
  }

 private:
  using PackA = fb::PackAWithQuantRowOffset<std::uint8_t>;

  LinearProblem problem_;
  int m_;
  int k_;
  int n_;
  int largest_code_;
  Int8Weights weights_;
  fb::PackBMatrix<std::int8_t> packed_;
  std::vector<std::int32_t> zero_points_;
  std::vector<std::int32_t> row_sums_;
  std::vector<std::uint8_t> packed_in_;
};

// The model is small enough to spell out in protobuf's wire format, with onnx.proto's field
// numbers.
std::string varint(std::size_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}
std::string field(std::size_t number, std::size_t value) {
  return varint(number << 3) + varint(value);
}
std::string field(std::size_t number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

template <class T>
std::string initializer(const std::string& name, std::initializer_list<std::size_t> dims,
                        std::span<const T> values) {
  std::string tensor;
  for (const std::size_t dim : dims) tensor += field(1, dim);
  return field(5, tensor + field(2, std::is_same_v<T, float> ? 1 : 3) + field(8, name) +
                      field(9, std::string(reinterpret_cast<const char*>(values.data()),
                                           values.size_bytes())));
}

std::string float_matrix(const std::string& name, std::size_t rows, std::size_t columns) {
  const std::string shape = field(1, field(1, rows)) + field(1, field(1, columns));
  return field(1, name) + field(2, field(1, field(1, 1) + field(2, shape)));
}

std::string onnx_model(const LinearProblem& problem) {
  const auto [inputs, outputs] = problem.shape;
  const Int8Weights weights(problem);
  std::vector<std::int8_t> transposed(weights.codes.size());
  for (std::size_t i = 0; i < transposed.size(); ++i)
    transposed[i % inputs * outputs + i / inputs] = weights.codes[i];
  std::string node;
  for (const char* input : {"x", "w", "scales", "", "bias"}) node += field(1, std::string(input));
  node += field(2, "y") + field(4, "DynamicQuantizeMatMul") + field(7, "com.microsoft");
  const std::string graph = field(1, node) + field(2, "linear") +
                            initializer<std::int8_t>("w", {inputs, outputs}, transposed) +
                            initializer<float>("scales", {outputs}, weights.scales) +
                            initializer("bias", {outputs}, problem.bias) +
                            field(11, float_matrix("x", problem.rows, inputs)) +
                            field(12, float_matrix("y", problem.rows, outputs));
  return field(1, 8) + field(7, graph) + field(8, field(2, 17)) +
         field(8, field(1, "com.microsoft") + field(2, 1));
}

Ort::Value bound_matrix(const float* data, std::size_t rows, std::size_t columns) {
  const std::array dims = {static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns)};
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                                  const_cast<float*>(data), rows * columns, dims.data(),
                                  dims.size());
}

}  // namespace

std::function<void()> fbgemm_dynamic_linear(const LinearProblem& problem) {
  check_fbgemm();
  return [layer = std::make_shared<FbgemmLinear>(problem)] { layer->run(); };
}

std::function<void()> fbgemm_fp16_gemm(const LinearProblem& problem) {
  check_fbgemm();
  const auto packed = std::make_shared<fb::PackedGemmMatrixFP16>(
      fb::matrix_op_t::Transpose, problem.shape.inputs, problem.shape.outputs, 1.0F,
      problem.weights.data());
  return [packed, problem] {
    fb::cblas_gemm_compute(fb::matrix_op_t::NoTranspose, static_cast<int>(problem.rows),
                           problem.in.data(), *packed, 0.0F, problem.out.data());
  };
}

std::function<void()> onnxruntime_linear(const LinearProblem& problem) {
  if (must(default_isa()).isa != available_isas().back()) return {};  // It cannot be held back.
  static const Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  const std::string model = onnx_model(problem);
  const auto session =
      std::make_shared<Ort::Session>(environment, model.data(), model.size(), options);
  const auto binding = std::make_shared<Ort::IoBinding>(*session);
  binding->BindInput("x", bound_matrix(problem.in.data(), problem.rows, problem.shape.inputs));
  binding->BindOutput("y", bound_matrix(problem.out.data(), problem.rows, problem.shape.outputs));
  return [session, binding, run = std::make_shared<Ort::RunOptions>()] {
    session->Run(*run, *binding);
  };
}

std::function<void()> onednn_int8_product(const LinearProblem& problem) {
  if (must(default_isa()).isa != available_isas().back()) return {};
  using dnnl::memory;
  at::set_num_threads(1);  // The two share one OpenMP runtime.
  const auto matrix = [](std::size_t rows, std::size_t columns, memory::data_type type,
                         memory::format_tag order) {
    return memory::desc({static_cast<memory::dim>(rows), static_cast<memory::dim>(columns)}, type,
                        order);
  };
  const auto [inputs, outputs] = problem.shape;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::matmul::primitive_desc plan(
      engine, matrix(problem.rows, inputs, memory::data_type::u8, memory::format_tag::ab),
      matrix(inputs, outputs, memory::data_type::s8, memory::format_tag::any),
      matrix(problem.rows, outputs, memory::data_type::s32, memory::format_tag::ab));
  const auto filled = [&](const memory::desc& form) {
    memory values(form, engine);
    auto* bytes = static_cast<std::uint8_t*>(values.get_data_handle());
    std::generate_n(bytes, form.get_size(), std::minstd_rand());
    return values;
  };
  const std::unordered_map<int, memory> arguments = {
      {DNNL_ARG_SRC, filled(plan.src_desc())},
      {DNNL_ARG_WEIGHTS, filled(plan.weights_desc())},
      {DNNL_ARG_DST, filled(plan.dst_desc())}};
  return
      [engine, stream = dnnl::stream(engine), arguments, product = dnnl::matmul(plan)]() mutable {
        product.execute(stream, arguments);
        stream.wait();
      };
}

}  // namespace quantjit::bench

#else

namespace quantjit::bench {

std::function<void()> fbgemm_dynamic_linear(const LinearProblem& /*problem*/) { return {}; }
std::function<void()> fbgemm_fp16_gemm(const LinearProblem& /*problem*/) { return {}; }
std::function<void()> onnxruntime_linear(const LinearProblem& /*problem*/) { return {}; }
std::function<void()> onednn_int8_product(const LinearProblem& /*problem*/) { return {}; }

}  // namespace quantjit::bench

#endif
