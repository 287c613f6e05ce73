find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_DOMAIN quantjit NB_SUPPRESS_WARNINGS NOMINSIZE
  src/array.cc src/batch_norm.cc src/conv2d.cc src/dlpack.cc src/linear.cc src/lookups.cc
  src/model_files.cc src/module.cc src/options.cc src/tables.cc)
target_link_libraries(_core PRIVATE quantjit_internal Python::NumPy -Wl,--exclude-libs,ALL)
target_compile_options(nanobind-static PRIVATE -w)

install(TARGETS _core DESTINATION quantjit)
# The licences of what is compiled in.
install(FILES "${asmjit_dir}/LICENSE.md" DESTINATION "${SKBUILD_METADATA_DIR}/licenses" RENAME LICENSE.asmjit.md)
file(GLOB nanobind_licence "${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE")
install(FILES ${nanobind_licence} DESTINATION "${SKBUILD_METADATA_DIR}/licenses" RENAME LICENSE.nanobind)
