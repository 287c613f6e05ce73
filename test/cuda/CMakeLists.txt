# With this folder's "emulator" on LD_LIBRARY_PATH, a program runs its GPU kernels on the CPU.
set(folder "${CMAKE_CURRENT_BINARY_DIR}/emulator")
add_library(cuda_emulator SHARED EXCLUDE_FROM_ALL
  emulator/compiler.cc emulator/driver.cc emulator/memory.cc emulator/threads.cc
  ../../src/base/float16.cc)
target_include_directories(cuda_emulator PRIVATE emulator/include "${PROJECT_SOURCE_DIR}/include")
target_compile_options(cuda_emulator PRIVATE -O2)
target_compile_definitions(cuda_emulator PRIVATE
  QUANTJIT_CXX="${CMAKE_CXX_COMPILER}"
  QUANTJIT_EMULATOR_INCLUDE="${CMAKE_CURRENT_SOURCE_DIR}/emulator/include"
  QUANTJIT_KERNEL_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
target_link_libraries(cuda_emulator PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(cuda_emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${folder}" UNITY_BUILD OFF)
file(MAKE_DIRECTORY "${folder}")
foreach(name libcuda.so.1 libnvrtc.so.13)
  file(CREATE_LINK libcuda_emulator.so "${folder}/${name}" SYMBOLIC)
endforeach()

# It needs a GPU or the emulator, so scripts/test runs it, and CTest does not.
add_executable(cuda_test EXCLUDE_FROM_ALL
  batch_norm_test.cc conv2d_test.cc interaction_test.cc kernels_test.cc linear_test.cc
  lookup_errors_test.cc lookup_test.cc runtime_test.cc support.cc top_k_test.cc)
target_link_libraries(cuda_test PRIVATE test_support)

add_library(kernel_files_for_lint OBJECT EXCLUDE_FROM_ALL emulator/kernel_files.cc)
target_include_directories(kernel_files_for_lint PRIVATE emulator/include "${PROJECT_SOURCE_DIR}/src")
