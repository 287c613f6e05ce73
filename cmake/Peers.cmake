# The libraries that benchmarks and parity tests compare with. scripts/setup fetches them.
file(GLOB torch_include "${QUANTJIT_PEERS_DIR}/lib/python3*/site-packages/torch/include")
if(NOT torch_include)
  message(FATAL_ERROR "No PyTorch in ${QUANTJIT_PEERS_DIR}; run scripts/setup peers")
endif()
list(GET torch_include 0 torch_include)

# libtorch exports FBGEMM's own C++ API. Some of its headers name asmjit's types.
add_library(peer_fbgemm INTERFACE)
target_include_directories(peer_fbgemm SYSTEM INTERFACE "${torch_include}" "${asmjit_dir}/src")
target_link_libraries(peer_fbgemm INTERFACE
  "${QUANTJIT_PEERS_DIR}/lib/libtorch_cpu.so" "${QUANTJIT_PEERS_DIR}/lib/libc10.so")
target_compile_options(peer_fbgemm INTERFACE "-DASMJIT_LIBRARY_MAKE_VERSION(a,b,c)=((a)<<16|(b)<<8|(c))")
target_link_options(peer_fbgemm INTERFACE -Wl,--allow-shlib-undefined)

add_library(peer_onnxruntime INTERFACE)
target_include_directories(peer_onnxruntime SYSTEM INTERFACE
  "${QUANTJIT_PEERS_DIR}/include/onnxruntime" "${QUANTJIT_PEERS_DIR}/include/onnxruntime/core/session")
target_link_libraries(peer_onnxruntime INTERFACE "${QUANTJIT_PEERS_DIR}/lib/libonnxruntime.so")

add_library(peer_onednn INTERFACE)
target_include_directories(peer_onednn SYSTEM INTERFACE "${QUANTJIT_PEERS_DIR}/include")
target_link_libraries(peer_onednn INTERFACE "${QUANTJIT_PEERS_DIR}/lib/libdnnl.so")
