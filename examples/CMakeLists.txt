add_custom_target(examples)
function(quantjit_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE quantjit::quantjit)
  add_dependencies(examples ${name})
endfunction()

quantjit_example(real_table real_table.cc)

if(QUANTJIT_BUILD_TESTS)
  include(../cmake/DocExamples.cmake)
endif()
