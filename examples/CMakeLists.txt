add_custom_target(examples)
function(quantjit_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE quantjit::quantjit)
  add_dependencies(examples ${name})
endfunction()

quantjit_example(real_table real_table.cc)

if(TARGET peer_onnxruntime)
  quantjit_example(score_onnx score_onnx.cc)
  target_link_libraries(score_onnx PRIVATE peer_onnxruntime -Wl,--allow-shlib-undefined)
endif()

if(QUANTJIT_BUILD_TESTS)
  set(docs_root "${PROJECT_SOURCE_DIR}")
  include(../cmake/DocExamples.cmake)
endif()
