// Touches every public header, so that a symbol that the shared library hides fails to link.
#include <array>

#include <quantjit/compat/fbgemm.h>
#include <quantjit/model_file.h>

int main() {
  namespace qj = quantjit;
  const std::array<float, 1> one = {1};
  const auto table = *qj::EmbeddingTable::quantize(one, {.rows = 1, .dim = 1});
  qj::ModelWriter writer;
  bool ok = writer.add("bag", *qj::EmbeddingBag::create(table)).ok() &&
            writer.add("linear", *qj::Linear::create({1, 1}, one, one)).ok() &&
            writer.add("conv", *qj::Conv2d::create({1, 1}, one)).ok() &&
            writer.add("norm", *qj::BatchNorm::create({one, one})).ok() &&
            writer.save("consumer.safetensors").ok();
  std::array<float, 1> out{};
  const auto layer = qj::ModelFile::open("consumer.safetensors")->linear("linear");
  ok = ok && layer->run(one, 1, out, {.executor = &qj::default_pool()}).ok() &&
       layer->isa() != qj::Isa::reference;
  ok = ok && qj::fbgemm::GenerateEmbeddingSpMDM<float, int>(1, false, false) &&
       qj::to_float(qj::to_float16(out[0])) == 2;
  return ok ? 0 : 1;
}
