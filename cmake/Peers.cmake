# The libraries that benchmarks and parity tests compare with. scripts/setup fetches them.
file(GLOB torch_include "${QUANTJIT_PEERS_DIR}/lib/python3*/site-packages/torch/include")
if(NOT torch_include)
  message(FATAL_ERROR "No PyTorch in ${QUANTJIT_PEERS_DIR}; run scripts/setup peers")
endif()
list(GET torch_include 0 torch_include)

# libtorch exports FBGEMM's own C++ API.
add_library(peer_fbgemm INTERFACE)
target_include_directories(peer_fbgemm SYSTEM INTERFACE "${torch_include}")
target_link_libraries(peer_fbgemm INTERFACE
  "${QUANTJIT_PEERS_DIR}/lib/libtorch_cpu.so" "${QUANTJIT_PEERS_DIR}/lib/libc10.so")
target_link_options(peer_fbgemm INTERFACE -Wl,--allow-shlib-undefined)
