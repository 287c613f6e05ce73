# One paragraph per folder, from the lowest layer up.
set(sources
  base/cpu_facts.cc base/error.cc base/float16.cc base/pages.cc base/system_files.cc

  ref/batch_norm.cc ref/conv2d.cc ref/embedding.cc ref/float8.cc ref/floats.cc ref/headroom.cc
  ref/inline_rows.cc ref/interaction.cc ref/linear.cc ref/quantize_row.cc ref/quantize_weights.cc
  ref/row_geometry.cc ref/top_k.cc

  threads/cpu_budget.cc threads/default_pool.cc

  jit/code_memory.cc jit/dump.cc jit/emitter.cc jit/isa_choice.cc jit/kernel_cache.cc
  jit/output_stage.cc jit/row_loops.cc

  cuda/compiler.cc cuda/driver.cc cuda/gpu.cc cuda/library.cc cuda/memory.cc cuda/program.cc
  cuda/staging.cc

  gemm/cuda/tiles.cc gemm/float/product.cc gemm/float/step.cc gemm/float/tile_generator.cc
  gemm/int8/activation_generator.cc gemm/int8/packed_weights.cc gemm/int8/panel_generator.cc
  gemm/int8/product.cc

  rows/access.cc rows/column_spreads.cc rows/live/live_rows.cc rows/live/live_table.cc
  rows/live/overlay_search.cc rows/quantize/float8_quantizer.cc rows/quantize/inline_quantizer.cc
  rows/quantize/quantize_generator.cc rows/quantize/row_packer.cc rows/quantize/row_quantizer.cc
  rows/keyed/key_index.cc rows/keyed/keyed_rows.cc rows/keyed/keyed_table.cc rows/keyed/row_slots.cc
  rows/cuda/device_status.cc rows/request_fault.cc rows/table.cc rows/table_spec.cc

  embedding/bag_desc.cc embedding/cpu_engine.cc embedding/cpu_table.cc
  embedding/cuda/engine.cc embedding/cuda/row_kind.cc embedding/dequantize.cc embedding/diagnose.cc
  embedding/embedding.cc embedding/kernel/bag_pooler.cc embedding/kernel/id_window.cc
  embedding/kernel/lookahead.cc embedding/kernel/lookup_generator.cc embedding/kernel/lookup_kernel.cc
  embedding/kernel/row_walker.cc embedding/kernel/slices.cc embedding/key_translator.cc
  embedding/lookup_plan.cc

  top_k/best_rows.cc top_k/cpu_engine.cc top_k/cuda/engine.cc top_k/filters.cc top_k/keyed_spans.cc top_k/leaders.cc
  top_k/kernel/prefilter_generator.cc top_k/kernel/score_generator.cc top_k/kernel/stage_generator.cc
  top_k/prefilter.cc top_k/scan.cc top_k/scorer.cc top_k/spans.cc top_k/top_k.cc

  linear/blocked_engine.cc linear/chain.cc linear/cross_stage.cc linear/cuda/engine.cc
  linear/cuda/integer_product.cc linear/float_engine.cc linear/int8_engine.cc linear/jit_engines.cc
  linear/linear.cc linear/reference_engine.cc linear/weights.cc linear/widen_generator.cc

  conv/conv2d.cc conv/cuda/engine.cc conv/jit_engine.cc conv/reference_engine.cc conv/tiling.cc

  batch_norm/checks.cc batch_norm/cuda/engines.cc batch_norm/deviation_generator.cc
  batch_norm/inference.cc batch_norm/jit_engine.cc batch_norm/normalize_generator.cc
  batch_norm/normalizer.cc batch_norm/reference_engine.cc batch_norm/statistics.cc
  batch_norm/training.cc

  interaction/cpu_engines.cc interaction/cuda/engine.cc interaction/interaction.cc
  interaction/pair_generator.cc

  c_api/batch_norm.cc c_api/conv2d.cc c_api/device.cc c_api/embedding.cc c_api/interaction.cc
  c_api/linear.cc c_api/live_table.cc c_api/model.cc c_api/delta.cc c_api/runtime.cc c_api/top_k.cc

  compat/fbgemm_generate.cc compat/fbgemm_lookup.cc compat/fbgemm_quantize.cc compat/fbgemm_remap.cc
  compat/fbgemm_row_copy.cc

  model/apply_delta.cc model/catalog.cc model/delta.cc model/elements.cc model/entry_parts.cc
  model/delta_writer.cc model/files.cc model/json.cc model/keyed_entries.cc model/stored_table.cc
  model/layout.cc model/model_file.cc model/model_rows.cc
  model/model_writer.cc model/safetensors_reader.cc model/safetensors_writer.cc)

set(x86_sources
  gemm/int8/x86/amx_epilogue.cc gemm/int8/x86/amx_generator.cc gemm/int8/x86/chain_products.cc
  gemm/int8/x86/choice.cc gemm/int8/x86/vnni_product.cc gemm/int8/x86/widening_product.cc
  gemm/int8/x86/winograd_product.cc interaction/x86/transpose.cc jit/x86/avx2_emitter.cc
  jit/x86/avx512_emitter.cc jit/x86/scalar_emitter.cc jit/x86/target.cc jit/x86/tiles.cc
  jit/x86/vector_emitter.cc linear/x86/amx_engine.cc rows/x86/float8_decoder.cc rows/x86/row_decoder.cc
  top_k/x86/amx_prefilter.cc)
set(neon_sources
  gemm/int8/neon/products.cc interaction/neon/transpose.cc jit/neon/neon_emitter.cc
  jit/neon/scalar_emitter.cc jit/neon/target.cc rows/neon/float8_decoder.cc rows/neon/row_decoder.cc)

add_library(quantjit_objects OBJECT ${sources} ${${QUANTJIT_BACKEND}_sources})
target_include_directories(quantjit_objects PUBLIC . "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(quantjit_objects PRIVATE quantjit_asmjit quantjit_cpuinfo nlohmann_json::nlohmann_json)
include(../cmake/EmbedFiles.cmake)
quantjit_embed_kernel_files(quantjit_objects
  cuda/kernel_types.h cuda/pipeline.cuh cuda/primitives.cuh cuda/reductions.cuh cuda/values.cuh
  gemm/cuda/args.h gemm/cuda/float_tile.cuh gemm/cuda/results.cuh
  rows/cuda/args.h rows/cuda/decoder.cuh rows/cuda/faults.cuh rows/request_fault.h
  embedding/cuda/args.h embedding/cuda/entries.cuh embedding/cuda/long_bags.cuh
  embedding/cuda/lookup.cuh embedding/cuda/request.cuh embedding/cuda/rows.cuh
  embedding/cuda/short_bags.cuh embedding/cuda/single_bags.cuh
  top_k/bound.h top_k/cuda/args.h top_k/cuda/prepare.cuh top_k/cuda/scan.cuh top_k/cuda/select.cuh
  top_k/cuda/survivors.cuh top_k/ranking.h
  linear/cuda/args.h linear/cuda/code_tile.cuh linear/cuda/float_layer.cuh
  linear/cuda/integer_layer.cuh linear/cuda/quantize.cuh
  conv/cuda/args.h conv/cuda/conv.cuh conv/cuda/patches.cuh
  batch_norm/cuda/args.h batch_norm/cuda/normalize.cuh batch_norm/cuda/training.cuh
  interaction/cuda/args.h interaction/cuda/pairs.cuh)
target_compile_definitions(quantjit_objects PRIVATE QUANTJIT_VERSION="${PROJECT_VERSION}")
# A profiler leaves a kernel by its frame pointer, and can go on only if the callers have one too.
target_compile_options(quantjit_objects PRIVATE -fno-omit-frame-pointer)
quantjit_hide_symbols(quantjit_objects)
if(BUILD_SHARED_LIBS)
  target_compile_definitions(quantjit_objects PRIVATE QUANTJIT_BUILDING_SHARED)
endif()
set(objects $<TARGET_OBJECTS:quantjit_objects> $<TARGET_OBJECTS:quantjit_asmjit> $<TARGET_OBJECTS:quantjit_cpuinfo>)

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

add_library(quantjit_rewrite STATIC EXCLUDE_FROM_ALL
  rewrite/diff.cc rewrite/patch.cc rewrite/quantize.cc rewrite/selection.cc rewrite/table_stream.cc)
target_link_libraries(quantjit_rewrite PUBLIC quantjit_internal nlohmann_json::nlohmann_json)
