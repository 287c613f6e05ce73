find_package(benchmark REQUIRED)

add_library(bench_support STATIC
  support/compare.cc support/fbgemm_lookup.cc support/image_peers.cc support/linear_peers.cc
  support/lookup_case.cc support/main.cc support/peaks.cc support/tables.cc support/touch.cc)
target_include_directories(bench_support PUBLIC .)
target_link_libraries(bench_support PUBLIC quantjit_internal benchmark::benchmark)
if(QUANTJIT_PEERS_DIR)
  target_compile_definitions(bench_support PUBLIC QUANTJIT_WITH_PEERS)
  target_link_libraries(bench_support PUBLIC peer_fbgemm peer_onnxruntime peer_onednn)
endif()

add_custom_target(benchmarks)
function(quantjit_benchmark name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE bench_support)
  add_dependencies(benchmarks ${name})
endfunction()

quantjit_benchmark(EmbeddingSpMDM8BitBenchmark embedding_suite.cc)
quantjit_benchmark(EmbeddingSpMDM8BitBenchmarkOutTypeFloat16 embedding_suite.cc)
target_compile_definitions(EmbeddingSpMDM8BitBenchmarkOutTypeFloat16 PRIVATE ONLY_FLOAT16)
quantjit_benchmark(EmbeddingVariantsBenchmark embedding_variants.cc)
quantjit_benchmark(EmbeddingModelsBenchmark embedding_models.cc)
quantjit_benchmark(QuantizerBenchmark quantizers.cc)
quantjit_benchmark(LinearBenchmark linear.cc)
quantjit_benchmark(BatchNormBenchmark batch_norm.cc)
quantjit_benchmark(Conv2dBenchmark conv2d.cc)
quantjit_benchmark(ModelFileBenchmark model_file.cc)
quantjit_benchmark(GenerationBenchmark generation.cc)
quantjit_benchmark(ScalingBenchmark scaling.cc)

add_executable(dump_kernels dump_kernels.cc)
target_link_libraries(dump_kernels PRIVATE quantjit_internal)
