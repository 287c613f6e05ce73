# NVRTC compiles the GPU's kernels at run time, so the library carries their sources as text.
function(quantjit_embed_kernel_files target)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/generated")
  foreach(name ${ARGN})
    file(READ "${name}" text)
    string(APPEND names "\"${name}\",\n")
    string(APPEND texts "R\"kernel_file(${text})kernel_file\",\n")
  endforeach()
  file(WRITE "${folder}/kernel_files.new"
    "constexpr std::array kKernelFileNames = {\n${names}};\n"
    "constexpr std::array kKernelFileTexts = {\n${texts}};\n")
  file(COPY_FILE "${folder}/kernel_files.new" "${folder}/kernel_files.inc" ONLY_IF_DIFFERENT)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  target_include_directories(${target} SYSTEM PRIVATE "${folder}")
endfunction()
