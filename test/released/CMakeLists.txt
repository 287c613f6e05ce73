# Builds a release's programs against today's installed library. scripts/test-released puts this file
# in the place of the release's own top-level CMakeLists.txt, so the paths below are the release's.
cmake_minimum_required(VERSION 3.21)
project(released LANGUAGES C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_UNITY_BUILD ON)
find_package(Threads REQUIRED)
find_package(quantjit REQUIRED)
include(cmake/FindOrFetch.cmake)
enable_testing()

set(QUANTJIT_BUILD_TESTS ON) # The examples then include the C and C++ blocks of the docs.
add_subdirectory(examples)

add_executable(c_api_with_new_headers test/c_api/c_api_test.c)
target_link_libraries(c_api_with_new_headers PRIVATE quantjit::quantjit)
add_test(NAME c_api_with_new_headers COMMAND c_api_with_new_headers)

# The C ABI is stable, so a program that is not recompiled must work too. This object file never sees
# today's headers.
add_library(released_object OBJECT test/c_api/c_api_test.c)
target_include_directories(released_object PRIVATE include)
add_executable(c_api_with_released_headers $<TARGET_OBJECTS:released_object>)
target_link_libraries(c_api_with_released_headers PRIVATE quantjit::quantjit)
add_test(NAME c_api_with_released_headers COMMAND c_api_with_released_headers)
