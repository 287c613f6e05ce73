# Defines quantjit_asmjit: the assembler alone, as objects that go into the library. Its symbols are
# hidden and in a namespace of their own, so they never meet the copy inside FBGEMM.
set(QUANTJIT_ASMJIT_DIR "" CACHE PATH "An asmjit source tree at commit 5b5b0b3; fetched if empty")

set(asmjit_dir "${QUANTJIT_ASMJIT_DIR}")
if(NOT asmjit_dir)
  set(asmjit_dir "${PROJECT_BINARY_DIR}/asmjit")
endif()
if(NOT EXISTS "${asmjit_dir}/src/asmjit/core.h" AND EXISTS /etc/debian_version)
  message(STATUS "Fetching asmjit from Debian's source package")
  execute_process(COMMAND bash "${CMAKE_CURRENT_LIST_DIR}/fetch-debian-asmjit" "${asmjit_dir}")
endif()
if(NOT EXISTS "${asmjit_dir}/src/asmjit/core.h")
  message(STATUS "Fetching asmjit from its repository")
  include(FetchContent)
  FetchContent_Declare(quantjit_asmjit_source
    GIT_REPOSITORY https://github.com/asmjit/asmjit.git
    GIT_TAG 5b5b0b3
    SOURCE_SUBDIR none) # Only the sources are wanted, not its CMake project.
  FetchContent_MakeAvailable(quantjit_asmjit_source)
  set(asmjit_dir "${quantjit_asmjit_source_SOURCE_DIR}")
endif()

if(QUANTJIT_BACKEND STREQUAL "x86")
  set(asmjit_arch x86)
else()
  set(asmjit_arch arm)
endif()
file(GLOB asmjit_sources "${asmjit_dir}/src/asmjit/core/*.cpp"
     "${asmjit_dir}/src/asmjit/${asmjit_arch}/*.cpp")
list(FILTER asmjit_sources EXCLUDE REGEX "(builder|compiler|jit[a-z]+|ra(local|pass|stack))\\.cpp$")

add_library(quantjit_asmjit OBJECT ${asmjit_sources})
target_include_directories(quantjit_asmjit SYSTEM PUBLIC "${asmjit_dir}/src")
target_compile_definitions(quantjit_asmjit PUBLIC
  ASMJIT_STATIC ASMJIT_BUILD_RELEASE ASMJIT_ABI_NAMESPACE=quantjit_copy ASMJIT_NO_FOREIGN
  ASMJIT_NO_BUILDER ASMJIT_NO_COMPILER ASMJIT_NO_JIT ASMJIT_NO_LOGGING ASMJIT_NO_DEPRECATED)
target_compile_options(quantjit_asmjit PRIVATE -w -fno-sanitize=undefined)
quantjit_hide_symbols(quantjit_asmjit)
