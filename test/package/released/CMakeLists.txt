# Builds the programs of the release that is unpacked in RELEASE against today's installed library.
cmake_minimum_required(VERSION 3.21)
project(released LANGUAGES C CXX)

set(CMAKE_C_STANDARD 99)
find_package(quantjit REQUIRED)
enable_testing()

function(quantjit_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE quantjit::quantjit)
endfunction()
set(docs_root "${RELEASE}")
include(../../../cmake/DocExamples.cmake)

add_library(released_object OBJECT "${RELEASE}/test/c_api/c_api_test.c")
target_include_directories(released_object PRIVATE "${RELEASE}/include")
target_compile_definitions(released_object PRIVATE QUANTJIT_TEST_DATA="${RELEASE}/test/data")
quantjit_example(c_api_with_released_headers $<TARGET_OBJECTS:released_object>)
add_test(NAME c_api_with_released_headers COMMAND c_api_with_released_headers)
