quantjit_find_cli11()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(quantjit_tool ${sources})
target_link_libraries(quantjit_tool PRIVATE quantjit_internal CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(quantjit_tool PROPERTIES OUTPUT_NAME quantjit)
if(QUANTJIT_INSTALL)
  install(TARGETS quantjit_tool)
endif()
