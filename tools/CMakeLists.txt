quantjit_find_cli11()

add_executable(quantjit_tool
  bench.cc info.cc inspect.cc main.cc output.cc rewriting.cc selftest/battery.cc
  selftest/embedding_cases.cc selftest/interaction_cases.cc selftest/layer_cases.cc
  selftest/selftest.cc selftest/top_k_cases.cc workloads.cc)
target_include_directories(quantjit_tool PRIVATE .)
target_link_libraries(quantjit_tool PRIVATE quantjit_rewrite CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(quantjit_tool PROPERTIES OUTPUT_NAME quantjit)
if(QUANTJIT_INSTALL)
  install(TARGETS quantjit_tool)
endif()
