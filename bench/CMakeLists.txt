find_package(benchmark CONFIG REQUIRED)

# The peers are opened at run time. Only oneDNN needs headers, and it is left out without them.
tilepack_program(compare SOURCES compare/*.cc LIBRARIES tilepack ${CMAKE_DL_LIBS})
target_compile_options(compare PRIVATE -O1)
# A peer may need a newer C++ runtime than the system has, and only one copy can be loaded.
target_link_options(compare PRIVATE -static-libstdc++ -static-libgcc)
target_compile_definitions(compare PRIVATE
  TILEPACK_BENCH_CASES="${CMAKE_CURRENT_SOURCE_DIR}/cases.txt")
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h HINTS ENV ONEDNN_ROOT PATH_SUFFIXES include)
if(ONEDNN_INCLUDE_DIR)
  target_include_directories(compare SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
endif()

# Passes if every type gives right results. No time is judged.
if(TILEPACK_BUILD_TESTS AND NOT CMAKE_CROSSCOMPILING)
  tilepack_add_run(compare uncapped "" compare --rounds=1 --brief 7x130x97,heads=2 5x100
    --types=*,f32:transposed:padded,gemm_f32:gelu,fused_softmax_f32:mask,fused_softmax_f32:causal)
endif()

tilepack_program(kernel_bench SOURCES gemm*.cc softmax*.cc compare/tensor.cc
  LIBRARIES tilepack_internal benchmark::benchmark_main)

tilepack_program(attention_bench SOURCES attention*.cc compare/peak.cc compare/tensor.cc
  LIBRARIES tilepack)

if(TARGET tilepack-queue)
  tilepack_program(queue_bench SOURCES queue*.cc
    LIBRARIES tilepack-queue ${OpenCL_LIBRARY} ${CMAKE_DL_LIBS})
endif()
