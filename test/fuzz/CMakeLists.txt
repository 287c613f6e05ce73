# libFuzzer targets. Each test replays the inputs in found/NAME, then fuzzes briefly from a fixed seed.
add_library(fuzz_harness STATIC harness.cc)
target_link_libraries(fuzz_harness PUBLIC test_support)

add_custom_target(fuzzers)
add_dependencies(tests fuzzers)
foreach(name embedding top_k linear batch_norm conv2d interaction model_file compat)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
  set(corpus "${CMAKE_CURRENT_BINARY_DIR}/corpus/${name}")
  file(GLOB found CONFIGURE_DEPENDS found/${name}/*)
  file(COPY ${found} DESTINATION "${corpus}")
  file(MAKE_DIRECTORY "${corpus}")
  add_test(NAME fuzz_${name} COMMAND fuzz_${name} -seed=1 -max_total_time=8 -len_control=0 "${corpus}")
endforeach()
target_compile_definitions(fuzz_harness PUBLIC QUANTJIT_TEST_DATA="${PROJECT_SOURCE_DIR}/test/data")
file(COPY ../data/version1.safetensors ../data/version2.safetensors
     DESTINATION "${CMAKE_CURRENT_BINARY_DIR}/corpus/model_file")
