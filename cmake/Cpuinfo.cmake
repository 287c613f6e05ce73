# Defines quantjit_cpuinfo: the cpuinfo library, as objects that go into ours. PyTorch and FBGEMM carry
# other versions of it, with other struct layouts. So its symbols are hidden, and they get a prefix,
# which keeps them apart in a static link too.
set(QUANTJIT_CPUINFO_DIR "" CACHE PATH "A cpuinfo source tree at commit 39ea79a; fetched if empty")

set(cpuinfo_dir "${QUANTJIT_CPUINFO_DIR}")
if(NOT cpuinfo_dir)
  set(cpuinfo_dir "${PROJECT_BINARY_DIR}/cpuinfo")
endif()
quantjit_fetch_source(cpuinfo_dir cpuinfo 2a10028948f7f0663c56cc34405484391ee3d7ccdf09fe51d73897937b99d9d4
                      https://github.com/pytorch/cpuinfo 39ea79a src SUITE trixie)

set(cpuinfo_patterns *.c linux/*.c)
if(QUANTJIT_BACKEND STREQUAL "x86")
  list(APPEND cpuinfo_patterns x86/*.c x86/cache/*.c x86/linux/*.c)
else()
  list(APPEND cpuinfo_patterns arm/cache.c arm/uarch.c arm/linux/*.c)
endif()
list(TRANSFORM cpuinfo_patterns PREPEND "${cpuinfo_dir}/src/")
file(GLOB cpuinfo_sources ${cpuinfo_patterns})
list(FILTER cpuinfo_sources EXCLUDE REGEX "/(mock[a-z]+|aarch32-isa)\\.c$")

# Writes a header that gives the prefix to every name of cpuinfo's in the files after `header`.
function(quantjit_write_cpuinfo_names header)
  set(names)
  foreach(source IN LISTS ARGN)
    file(READ "${source}" text)
    string(REGEX MATCHALL "cpuinfo_[a-z0-9_]+" found "${text}")
    list(APPEND names ${found})
  endforeach()
  list(REMOVE_DUPLICATES names)
  list(TRANSFORM names REPLACE ".+" "#define \\0 quantjit_\\0")
  list(JOIN names "\n" lines)
  file(CONFIGURE OUTPUT "${header}" CONTENT "${lines}\n")
endfunction()

set(cpuinfo_generated "${PROJECT_BINARY_DIR}/cpuinfo-names")
quantjit_write_cpuinfo_names("${cpuinfo_generated}/cpuinfo_names.h" ${cpuinfo_sources})

add_library(quantjit_cpuinfo OBJECT ${cpuinfo_sources})
target_include_directories(quantjit_cpuinfo SYSTEM PUBLIC "${cpuinfo_dir}/include" "${cpuinfo_generated}"
                           PRIVATE "${cpuinfo_dir}/src")
target_compile_definitions(quantjit_cpuinfo PRIVATE _GNU_SOURCE CPUINFO_LOG_LEVEL=0)
target_compile_options(quantjit_cpuinfo PRIVATE -w -fno-sanitize=undefined "SHELL:-include cpuinfo_names.h")
set_target_properties(quantjit_cpuinfo PROPERTIES UNITY_BUILD OFF C_VISIBILITY_PRESET hidden)
quantjit_hide_symbols(quantjit_cpuinfo)
