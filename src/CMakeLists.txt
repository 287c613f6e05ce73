file(GLOB sources CONFIGURE_DEPENDS *.cc compat/*.cc embedding/*.cc linear/*.cc batch_norm/*.cc conv/*.cc ref/*.cc jit/*.cc
     jit/${QUANTJIT_BACKEND}/*.cc)

add_library(quantjit_objects OBJECT ${sources})
target_include_directories(quantjit_objects PUBLIC . "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(quantjit_objects PRIVATE quantjit_asmjit)
quantjit_hide_symbols(quantjit_objects)
if(BUILD_SHARED_LIBS)
  target_compile_definitions(quantjit_objects PRIVATE QUANTJIT_BUILDING_SHARED)
endif()
set(objects $<TARGET_OBJECTS:quantjit_objects> $<TARGET_OBJECTS:quantjit_asmjit>)

add_library(quantjit ${objects})
add_library(quantjit::quantjit ALIAS quantjit)
target_compile_features(quantjit PUBLIC cxx_std_20)
target_include_directories(quantjit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(quantjit PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# The same code with its private headers, for tests and benchmarks.
add_library(quantjit_internal STATIC EXCLUDE_FROM_ALL ${objects})
target_include_directories(quantjit_internal PUBLIC . "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(quantjit_internal PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
