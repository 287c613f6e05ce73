// Scores one request with any model that quantjit.torch.export_onnx wrote, without Python.
//
//     score_onnx libquantjit_onnxruntime.so model.onnx request.safetensors
//
// The request holds a tensor for each of the graph's inputs, under its name.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdio>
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

void print_output(const std::string& name, const Ort::Value& value) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  std::printf("%s:", name.c_str());
  for (std::size_t i = 0; i < info.GetElementCount(); ++i) {
    if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
      std::printf(" %.9g", value.GetTensorData<float>()[i]);
    } else if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
      std::printf(" %s", std::to_string(value.GetTensorData<std::int64_t>()[i]).c_str());
    } else {
      throw std::runtime_error(name + " is neither float32 nor int64");
    }
  }
  std::printf("\n");
}

void score(const char* library, const char* model, const char* request_path) {
  const Ort::Env environment;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(library);
  Ort::Session session(environment, model, options);

  const auto request = must(quantjit::ModelFile::open(request_path));
  Ort::IoBinding binding(session);
  for (const std::string& name : session.GetInputNames())
    binding.BindInput(name.c_str(), read_input(request, name));
  const std::vector<std::string> names = session.GetOutputNames();
  for (const std::string& name : names)
    binding.BindOutput(name.c_str(),
                       Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault));
  session.Run(Ort::RunOptions(), binding);
  const std::vector<Ort::Value> outputs = binding.GetOutputValues();
  for (std::size_t i = 0; i < names.size(); ++i) print_output(names[i], outputs[i]);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::runtime_error("usage: score_onnx LIBRARY MODEL REQUEST");
    score(argv[1], argv[2], argv[3]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "score_onnx: %s\n", error.what());
    return 1;
  }
}
