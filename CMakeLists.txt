cmake_minimum_required(VERSION 3.21)
project(quantjit VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Run-time generated CPU kernels for recommendation-model servers")

option(QUANTJIT_BUILD_TESTS "Build the tests" OFF)
option(QUANTJIT_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(QUANTJIT_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(QUANTJIT_WERROR "Treat warnings as errors" OFF)
set(QUANTJIT_PEERS_DIR "" CACHE PATH "A conda prefix with the peers, for benchmarks and parity tests")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "quantjit runs on Linux only")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(QUANTJIT_BACKEND x86)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(QUANTJIT_BACKEND neon)
else()
  message(FATAL_ERROR "quantjit needs x86-64 or AArch64, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()

function(quantjit_hide_symbols target)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()

find_package(Threads REQUIRED)
include(cmake/Asmjit.cmake)

# The references spell out every rounding, so the compiler may neither fuse nor reorder arithmetic.
add_compile_options(-ffp-contract=off -fno-fast-math -Wall -Wextra -Wshadow -Wconversion
                    $<$<BOOL:${QUANTJIT_WERROR}>:-Werror>)

if(QUANTJIT_BUILD_TESTS)
  enable_testing()
endif()

add_subdirectory(src)
if(QUANTJIT_PEERS_DIR)
  include(cmake/Peers.cmake)
endif()
if(QUANTJIT_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(QUANTJIT_BUILD_TESTS)
  add_subdirectory(test)
endif()
if(QUANTJIT_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
