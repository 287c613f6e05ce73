find_package(GTest REQUIRED)
add_compile_options(-O1) # Compiling the tests takes longer than running them.

add_library(test_support STATIC
  support/embedding_case.cc support/expect.cc support/fuzz.cc support/guarded_buffer.cc
  support/isas.cc support/jobs.cc support/main.cc support/search_case.cc)
set_source_files_properties(support/main.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # Some bring their own.
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC quantjit_internal GTest::gtest)

add_custom_target(tests)
function(test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK;ARGS")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LINK})
  add_dependencies(tests ${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test ${arg_ARGS})
endfunction()

# Results, on every instruction set. This is the program that the emulators run too.
test_program(kernels LINK test_support ARGS --gtest_brief=1 SOURCES
    kernels/batch_norm_test.cc kernels/compat_tables_test.cc kernels/compat_test.cc
    kernels/conv2d_test.cc kernels/dispatch_test.cc
    kernels/embedding_cases_test.cc kernels/embedding_collection_test.cc
    kernels/embedding_errors_test.cc kernels/embedding_fuzz_test.cc kernels/emitter_test.cc
    kernels/float8_rows_test.cc kernels/floats_test.cc kernels/inline_rows_test.cc kernels/interaction_test.cc
    kernels/keyed_table_test.cc kernels/linear_epilogues_test.cc kernels/linear_cases_test.cc kernels/linear_chain_test.cc
    kernels/linear_fuzz_test.cc kernels/linear_modes_test.cc kernels/live_table_test.cc
    kernels/quantize_test.cc kernels/raw_ids_test.cc kernels/top_k_test.cc)

test_program(model LINK test_support nlohmann_json::nlohmann_json ARGS --gtest_brief=1 SOURCES
    model/file_system_test.cc model/keyed_files_test.cc model/own_copy_test.cc model/reader_test.cc
    model/record_test.cc model/round_trip_test.cc
    model/serving_test.cc model/version2_test.cc server/process.cc)
target_compile_definitions(model_test PRIVATE QUANTJIT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

test_program(c_api LINK quantjit::quantjit SOURCES
    c_api/c_api_test.c)
target_compile_definitions(c_api_test PRIVATE QUANTJIT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
set_target_properties(c_api_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(c_api_test PRIVATE -Wpedantic -Wno-missing-field-initializers)
test_program(c_options LINK test_support ARGS --gtest_brief=1 SOURCES
    c_api/options_test.cc)
target_compile_definitions(c_options_test PRIVATE QUANTJIT_C_HEADER="${PROJECT_SOURCE_DIR}/include/quantjit/c_api.h")

# Life in a process: threads, fork, sandboxes and memory.
test_program(server LINK test_support ARGS --gtest_brief=1 --gtest_filter=-*Shapes* SOURCES
    server/code_memory_test.cc server/compat_cache_test.cc server/cpu_quota_test.cc server/live_table_test.cc
    server/keyed_table_test.cc server/process.cc server/table_memory_test.cc server/threads_test.cc)
foreach(operator embedding int8_linear fp16_linear conv2d local_conv2d batch_norm interaction top_k) # Slow, so side by side.
  add_test(NAME shapes_${operator} COMMAND server_test --gtest_brief=1 --gtest_filter=*Shapes/${operator})
  set_tests_properties(shapes_${operator} PROPERTIES LABELS long)
endforeach()
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize") # It replaces malloc, as sanitizers do.
  test_program(allocation LINK test_support ARGS --gtest_brief=1 SOURCES
    allocation/allocation_test.cc allocation/heap.cc allocation/limits_test.cc server/process.cc)
  target_compile_definitions(allocation_test PRIVATE QUANTJIT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
endif()
test_program(soak SOURCES programs/soak.cc server/process.cc LINK test_support ARGS 2)
test_program(torn_rows SOURCES programs/torn_rows.cc LINK test_support ARGS 3000000)
test_program(global_lifetime SOURCES programs/global_lifetime.cc LINK test_support)
add_test(NAME hidden_sys COMMAND global_lifetime_test --hide-sys)
set_tests_properties(hidden_sys PROPERTIES SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION ".")

add_library(plugin SHARED programs/plugin.cc)
target_link_libraries(plugin PRIVATE quantjit_internal -Wl,--exclude-libs,ALL)
test_program(unload_plugin SOURCES programs/unload_plugin.cc LINK ${CMAKE_DL_LIBS} ARGS $<TARGET_FILE:plugin>)
add_dependencies(unload_plugin_test plugin)

add_subdirectory(cuda)
if(QUANTJIT_BACKEND STREQUAL "x86" AND NOT CMAKE_CXX_FLAGS MATCHES "sanitize") # They catch signals too.
  add_subdirectory(amx)
endif()

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_subdirectory(fuzz)
endif()

if(QUANTJIT_PEERS_DIR)
  test_program(abi SOURCES abi/dlpack_test.cc abi/onnxruntime_test.cc LINK peer_onnxruntime -Wl,--allow-shlib-undefined)
  target_include_directories(abi_test PRIVATE ../include ../integrations/onnxruntime ../python/src)
  target_include_directories(abi_test SYSTEM PRIVATE "${QUANTJIT_PEERS_DIR}/include")
endif()

if(QUANTJIT_PEERS_DIR AND QUANTJIT_BACKEND STREQUAL "x86")
  test_program(parity LINK test_support peer_fbgemm ARGS --gtest_brief=1 SOURCES
    parity/fbgemm_lookup_test.cc parity/fbgemm_quantize_test.cc parity/fbgemm_tables_test.cc)
  test_program(beside_fbgemm_headers SOURCES programs/beside_fbgemm_headers.cc LINK quantjit::quantjit peer_fbgemm)

  test_program(libtorch_first SOURCES programs/beside_libtorch.cc
               LINK "${QUANTJIT_PEERS_DIR}/lib/libtorch_cpu.so" peer_fbgemm plugin)
  test_program(libtorch_last SOURCES programs/beside_libtorch.cc LINK plugin peer_fbgemm)
endif()
