// Linked with libtorch and the plug-in, once in each order. Both carry cpuinfo and asmjit.
#include <fbgemm/FbgemmEmbedding.h>
#include <fbgemm/Utils.h>

extern "C" bool plugin_sees_the_cpu_rightly(bool has_avx2, bool has_avx512);

int main() {
  const bool avx2 = __builtin_cpu_supports("avx2");
  const bool avx512 = __builtin_cpu_supports("avx512bw");
  if (!plugin_sees_the_cpu_rightly(avx2, avx512)) return 1;
  if (!fbgemm::GenerateEmbeddingSpMDM<std::uint8_t, std::int32_t>(8, false, false)) return 2;
  return fbgemm::fbgemmHasAvx2Support() == avx2 && fbgemm::fbgemmHasAvx512Support() == avx512 ? 0
                                                                                              : 3;
}
