add_custom_target(examples)
function(quantjit_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE quantjit::quantjit)
  add_dependencies(examples ${name})
endfunction()

quantjit_example(real_table real_table.cc)

quantjit_find_cli11()
quantjit_example(dlrm_example dlrm/main.cc dlrm/model.cc dlrm/random_model.cc)
target_link_libraries(dlrm_example PRIVATE CLI11::CLI11 Threads::Threads)
set_target_properties(dlrm_example PROPERTIES OUTPUT_NAME dlrm RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

if(QUANTJIT_BUILD_TESTS)
  include(../cmake/DocExamples.cmake)
endif()
