file(GLOB sources CONFIGURE_DEPENDS *.cc compat/*.cc embedding/*.cc linear/*.cc batch_norm/*.cc conv/*.cc
     model/*.cc c_api/*.cc ref/*.cc jit/*.cc
     jit/${QUANTJIT_BACKEND}/*.cc)

add_library(quantjit_objects OBJECT ${sources})
target_include_directories(quantjit_objects PUBLIC . "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(quantjit_objects PRIVATE quantjit_asmjit nlohmann_json::nlohmann_json)
target_compile_definitions(quantjit_objects PRIVATE QUANTJIT_VERSION="${PROJECT_VERSION}")
quantjit_hide_symbols(quantjit_objects)
if(BUILD_SHARED_LIBS)
  target_compile_definitions(quantjit_objects PRIVATE QUANTJIT_BUILDING_SHARED)
endif()
set(objects $<TARGET_OBJECTS:quantjit_objects> $<TARGET_OBJECTS:quantjit_asmjit>)

add_library(quantjit ${objects})
add_library(quantjit::quantjit ALIAS quantjit)
target_compile_features(quantjit PUBLIC cxx_std_20)
target_include_directories(quantjit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(quantjit PRIVATE pthread ${CMAKE_DL_LIBS})
set_target_properties(quantjit PROPERTIES LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION 0)
if(BUILD_SHARED_LIBS)
  target_link_options(quantjit PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,defs)
else()
  target_link_libraries(quantjit INTERFACE "$<$<LINK_LANGUAGE:C>:stdc++;m>")
endif()

# The same code with its private headers, for the tool, the tests and the benchmarks.
add_library(quantjit_internal STATIC EXCLUDE_FROM_ALL ${objects})
target_include_directories(quantjit_internal PUBLIC . "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(quantjit_internal PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
