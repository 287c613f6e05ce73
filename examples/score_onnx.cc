// Scores one request with any model that quantjit.torch.export_onnx wrote, without Python.
//
//     score_onnx libquantjit_onnxruntime.so model.onnx request.safetensors [DELTA...]
//
// The request holds a tensor for each of the graph's inputs, under its name. Deltas need an export
// with live=True. They are applied in turn while another thread goes on serving, and the scores
// that are printed are those after the last one.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <future>
#include <limits>
#include <map>

#include <quantjit/model_file.h>

namespace {

template <class T>
T must(quantjit::Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return *std::move(result);
}

Ort::Value read_input(const quantjit::ModelFile& request, const std::string& name) {
  const std::map<std::string, ONNXTensorElementDataType> types = {
      {"F32", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
      {"I64", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
      {"I32", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
      {"BOOL", ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL}};
  const std::span<const std::uint8_t> bytes = must(request.bytes(name)).bytes;
  const auto& entry = *std::ranges::find(request.entries(), name, &quantjit::ModelEntry::name);
  if (!types.contains(entry.format)) throw std::runtime_error(name + " is " + entry.format);
  const std::vector<std::int64_t> shape(entry.shape.begin(), entry.shape.end());
  Ort::Value value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                              shape.size(), types.at(entry.format));
  std::ranges::copy(bytes, value.GetTensorMutableData<std::uint8_t>());
  return value;
}

template <class T>
void print_values(const Ort::Value& value) {
  const std::size_t count = value.GetTensorTypeAndShapeInfo().GetElementCount();
  for (const T& item : std::span(value.GetTensorData<T>(), count)) {
    if constexpr (std::is_integral_v<T>) {
      std::printf(" %lld", static_cast<long long>(item));
    } else {
      std::printf(" %.*g", std::numeric_limits<T>::max_digits10, static_cast<double>(item));
    }
  }
}

void print_output(const std::string& name, const Ort::Value& value) {
  const std::map<ONNXTensorElementDataType, void (*)(const Ort::Value&)> printers = {
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, print_values<float>},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, print_values<double>},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, print_values<std::int64_t>},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, print_values<std::int32_t>},
      {ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, print_values<bool>}};
  const auto printer = printers.find(value.GetTensorTypeAndShapeInfo().GetElementType());
  if (printer == printers.end())
    throw std::runtime_error(name + " is not float32, float64, int32, int64 or bool");
  std::printf("%s:", name.c_str());
  printer->second(value);
  std::printf("\n");
}

/// Any number of threads may do this at once.
std::vector<Ort::Value> score(Ort::Session& session, const quantjit::ModelFile& request) {
  Ort::IoBinding binding(session);
  for (const std::string& name : session.GetInputNames())
    binding.BindInput(name.c_str(), read_input(request, name));
  for (const std::string& name : session.GetOutputNames())
    binding.BindOutput(name.c_str(),
                       Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
  session.Run(Ort::RunOptions(), binding);
  return binding.GetOutputValues();
}

/// Changes the tables of every session on the control graph's export.
void refresh(Ort::Session& control, const char* delta_path) {
  std::vector<std::uint8_t> bytes(std::filesystem::file_size(delta_path));
  const std::int64_t size = std::ssize(bytes);
  if (!std::ifstream(delta_path, std::ios::binary)
           .read(reinterpret_cast<char*>(bytes.data()), size))
    throw std::runtime_error(std::string("cannot read ") + delta_path);
  const Ort::Value delta =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                               bytes.data(), bytes.size(), &size, 1);
  const char* input = "delta";
  const char* output = "version";
  const auto version = control.Run(Ort::RunOptions(), &input, &delta, 1, &output, 1);
  std::printf("version: %s\n", version[0].GetStringTensorElement(0).c_str());
}

void serve(const char* library, std::filesystem::path model, const char* request_path,
           std::span<char*> deltas) {
  const Ort::Env environment;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(library);
  Ort::Session session(environment, model.c_str(), options);
  const auto request = must(quantjit::ModelFile::open(request_path));

  if (!deltas.empty()) {
    Ort::Session control(environment, model.replace_extension(".control.onnx").c_str(), options);
    auto refreshing = std::async(std::launch::async, [&] {
      for (const char* delta : deltas) refresh(control, delta);
    });
    while (refreshing.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
      score(session, request);
    refreshing.get();
  }
  const std::vector<Ort::Value> outputs = score(session, request);
  const std::vector<std::string> names = session.GetOutputNames();
  for (std::size_t i = 0; i < names.size(); ++i) print_output(names[i], outputs[i]);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 4) throw std::runtime_error("usage: score_onnx LIBRARY MODEL REQUEST [DELTA...]");
    serve(argv[1], argv[2], argv[3], {argv + 4, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "score_onnx: %s\n", error.what());
    return 1;
  }
}
