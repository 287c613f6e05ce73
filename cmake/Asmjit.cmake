# Defines quantjit_asmjit: the assembler alone, as objects that go into the library. Its symbols are
# hidden and in a namespace of their own, so they never meet the copy inside FBGEMM.
set(QUANTJIT_ASMJIT_DIR "" CACHE PATH "An asmjit source tree at commit 5b5b0b3; fetched if empty")

set(asmjit_dir "${QUANTJIT_ASMJIT_DIR}")
if(NOT asmjit_dir)
  set(asmjit_dir "${PROJECT_BINARY_DIR}/asmjit")
endif()
# Debian's binary package will not do: it is built without -fPIC and lacks the AArch64 header.
#
# The pinned version has no `prfm`, mis-encodes some NEON instructions with immediates, does not
# validate AArch64 operands, and misdetects AVX-VNNI. Its error handler must not throw.
quantjit_fetch_source(asmjit_dir asmjit c05b9b913f3be6f22d1452cfa6a7f87372090242cc9526685d02880277b7641f
                      https://github.com/asmjit/asmjit 5b5b0b38775938df4d3779604ff1db60b9a9dcbf src)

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
