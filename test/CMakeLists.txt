find_package(GTest REQUIRED)
add_compile_options(-O1) # Compiling the tests takes longer than running them.

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support OBJECT ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC quantjit_internal GTest::gtest)

# One program per folder.
function(quantjit_test folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${folder}_test ${sources})
  target_link_libraries(${folder}_test PRIVATE test_support ${ARGN})
  add_test(NAME ${folder} COMMAND ${folder}_test --gtest_brief=1)
endfunction()

quantjit_test(kernels) # Results, on every instruction set. Emulators run this one too.
