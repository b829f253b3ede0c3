tilepack_program(digits SOURCES digits.c LIBRARIES tilepack)
if(TILEPACK_BUILD_TESTS)
  tilepack_add_runs(digits EMULATED ARGUMENTS examples/digits.bin)
  # The same count as digits_train.py gets in f64.
  set_tests_properties(${runs} PROPERTIES PASS_REGULAR_EXPRESSION "accuracy: 349 of 360")
endif()

if(TARGET tilepack-queue)
  tilepack_program(tiled_gemm SOURCES tiled_gemm.c LIBRARIES tilepack-queue)
endif()

add_subdirectory(gpt2)
