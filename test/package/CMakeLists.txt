# A user's project. scripts/test-package copies it out of the checkout and builds it in each way.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES ${LANGUAGES})

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(quantjit GIT_REPOSITORY "${GIT_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(quantjit)
else()
  find_package(quantjit 0.1 REQUIRED)
  get_target_property(operators quantjit::onnxruntime LOCATION) # It is an error if this is missing.
endif()

add_executable(from_c consumer.c)
target_link_libraries(from_c PRIVATE quantjit::quantjit)
if("CXX" IN_LIST LANGUAGES)
  add_executable(from_cpp consumer.cc)
  target_link_libraries(from_cpp PRIVATE quantjit::quantjit)
endif()
