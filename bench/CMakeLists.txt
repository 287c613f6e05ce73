find_package(benchmark REQUIRED)

add_library(bench_support STATIC
  support/beside_writer.cc support/compare.cc support/fbgemm_lookup.cc support/image_peers.cc support/linear_peers.cc
  support/lookup_case.cc support/main.cc support/peaks.cc support/tables.cc support/touch.cc)
target_include_directories(bench_support PUBLIC .)
target_link_libraries(bench_support PUBLIC quantjit_internal benchmark::benchmark)
if(QUANTJIT_PEERS_DIR)
  target_compile_definitions(bench_support PUBLIC QUANTJIT_WITH_PEERS QUANTJIT_WITH_FBGEMM)
  target_link_libraries(bench_support PUBLIC peer_fbgemm peer_onnxruntime peer_onednn)
elseif(QUANTJIT_ARM_FBGEMM_DIR) # PyTorch's builds for Arm lack FBGEMM, so it is a peer of its own there.
  target_compile_definitions(bench_support PUBLIC QUANTJIT_WITH_FBGEMM)
  target_link_libraries(bench_support PUBLIC "${QUANTJIT_ARM_FBGEMM_DIR}/fbgemm_gpu/fbgemm.so")
  # With the old kind of search path, it also serves the libraries that FBGEMM needs.
  target_link_options(bench_support PUBLIC
    "LINKER:--allow-shlib-undefined,--disable-new-dtags,-rpath,${QUANTJIT_ARM_FBGEMM_DIR}/torch/lib")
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
quantjit_benchmark(FbgemmCallersBenchmark fbgemm_callers.cc)
quantjit_benchmark(LiveTableBenchmark live_tables.cc)
quantjit_benchmark(KeyedTableBenchmark keyed_tables.cc)
quantjit_benchmark(ResidentBenchmark resident.cc)
quantjit_benchmark(QuantizerBenchmark quantizers.cc)
quantjit_benchmark(LinearBenchmark linear.cc)
quantjit_benchmark(BatchNormBenchmark batch_norm.cc)
quantjit_benchmark(Conv2dBenchmark conv2d.cc)
quantjit_benchmark(ModelFileBenchmark model_file.cc)
quantjit_benchmark(GenerationBenchmark generation.cc)
quantjit_benchmark(ScalingBenchmark scaling.cc)
if(QUANTJIT_PEERS_DIR)
  find_package(absl REQUIRED PATHS "${QUANTJIT_PEERS_DIR}" NO_DEFAULT_PATH)
  target_link_libraries(KeyedTableBenchmark PRIVATE absl::flat_hash_map)
endif()

add_executable(dump_kernels dump_kernels.cc)
target_link_libraries(dump_kernels PRIVATE quantjit_internal)
