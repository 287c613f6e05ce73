# From Python 3.12 on, the extension uses the stable ABI, so one wheel serves every later version.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_DOMAIN quantjit NB_SUPPRESS_WARNINGS NOMINSIZE
  src/array.cc src/batch_norm.cc src/collector.cc src/conv2d.cc src/dlpack.cc src/gil.cc src/interaction.cc
  src/linear.cc src/live_tables.cc src/lookups.cc src/model_files.cc src/module.cc src/options.cc
  src/place.cc src/tables.cc src/top_k.cc)
target_link_libraries(_core PRIVATE quantjit_internal nlohmann_json::nlohmann_json Python::NumPy -Wl,--exclude-libs,ALL)
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()

install(TARGETS _core quantjit_onnxruntime DESTINATION quantjit)

# A source distribution carries the libraries that the build would otherwise have to fetch.
if(SKBUILD_STATE STREQUAL "sdist")
  get_target_property(json_folders nlohmann_json::nlohmann_json INTERFACE_INCLUDE_DIRECTORIES)
  list(GET json_folders 0 json_folder)
  file(COPY "${json_folder}/nlohmann" DESTINATION "${QUANTJIT_VENDOR_DIR}/nlohmann-json3/include")
  file(COPY "${asmjit_dir}/src" "${asmjit_dir}/LICENSE.md" DESTINATION "${QUANTJIT_VENDOR_DIR}/asmjit")
  file(COPY "${cpuinfo_dir}/src" "${cpuinfo_dir}/include" "${cpuinfo_dir}/LICENSE" DESTINATION "${QUANTJIT_VENDOR_DIR}/cpuinfo")
endif()
