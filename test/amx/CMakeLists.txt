add_library(amx_emulator SHARED emulator.cc instruction.cc tile_unit.cc)
target_include_directories(amx_emulator PRIVATE ..)
target_compile_options(amx_emulator PRIVATE -O3)

test_program(amx LINK -Wl,--no-as-needed amx_emulator test_support ARGS --gtest_brief=1 --gtest_filter=-AmxAtFirst.*
             SOURCES emulator_test.cc layer_test.cc ../server/process.cc)
target_compile_options(amx_test PRIVATE -mamx-tile -mamx-int8)
add_test(NAME amx_at_first COMMAND amx_test --gtest_brief=1 --gtest_filter=AmxAtFirst.*)
