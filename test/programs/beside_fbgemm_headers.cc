// How to use the compatibility header in a file that also includes FBGEMM's own headers.
#include <fbgemm/Fbgemm.h>
#include <fbgemm/FbgemmConvert.h>
#include <fbgemm/FbgemmEmbedding.h>
#include <fbgemm/QuantUtils.h>

#define QUANTJIT_FBGEMM_UINT16_BFLOAT16
#include <quantjit/compat/fbgemm.h>

#include <array>

namespace quantjit::fbgemm {
using namespace ::fbgemm;  // What quantjit lacks is found there.
}

namespace server {
namespace fbgemm = quantjit::fbgemm;

/// Only quantjit's kernel can say why it failed, and only FBGEMM has the conversion.
bool uses_both() {
  const std::array values = {1.0F, 2.0F};
  std::array<fbgemm::bfloat16, 2> table{};
  fbgemm::FloatToBfloat16_simd(values.data(), table.data(), table.size());
  const auto kernel = fbgemm::GenerateEmbeddingSpMDM<fbgemm::bfloat16, int>(
      1, false, false, 16, false, true, false, true);
  float sum = 0;
  const auto pool = [&](int second) {
    return kernel(1, 2, 2, table.data(), std::array{0, second}.data(), std::array{0, 2}.data(),
                  nullptr, &sum);
  };
  return pool(1) && sum == 3 && !pool(2) && !fbgemm::last_error().ok();
}

}  // namespace server

int main() { return server::uses_both() ? 0 : 1; }
