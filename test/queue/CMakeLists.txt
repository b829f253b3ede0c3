# A shared tilepack-queue hides the functions of region.c, so the test compiles its own.
tilepack_test(queue_test
  SOURCES *.cc ../support/array.cc ../support/environment.cc ../support/scalar.cc
    ../support/steps.cc ../../src/queue/region.c
  LIBRARIES tilepack-queue ${OpenCL_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(queue_test SYSTEM PRIVATE ${OpenCL_INCLUDE_DIR})

# Sanitizers would report on PoCL itself, which only queue_test tells them to pass over.
if(TILEPACK_BUILD_EXAMPLES AND NOT TILEPACK_SANITIZE)
  tilepack_add_run(tiled_gemm uncapped "" $<TARGET_FILE:tiled_gemm>)
  tilepack_add_run(tiled_gemm.uneven uncapped "" $<TARGET_FILE:tiled_gemm> 201)
  tilepack_add_run(tiled_gemm.no_platform uncapped OCL_ICD_VENDORS=/dev/null
    $<TARGET_FILE:tiled_gemm> 65)
endif()
