# ONNX Runtime loads this and hands it a table of functions, so it links nothing of ONNX Runtime.
add_library(quantjit_onnxruntime SHARED feature_order.cc integer_kernel.cc kernels.cc library.cc live_export.cc
            loaded_plans.cc require_kernel.cc retrieval_kernels.cc runtime.cc session_file.cc size_condition.cc)
add_library(quantjit::onnxruntime ALIAS quantjit_onnxruntime)
target_link_libraries(quantjit_onnxruntime PRIVATE quantjit::quantjit)
target_link_options(quantjit_onnxruntime PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
                    LINKER:-z,nodelete) # Its operators stay registered after their options are freed.
set_target_properties(quantjit_onnxruntime PROPERTIES EXPORT_NAME onnxruntime INSTALL_RPATH $ORIGIN)
if(QUANTJIT_INSTALL)
  install(TARGETS quantjit_onnxruntime EXPORT quantjit)
endif()
