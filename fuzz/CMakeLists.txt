# The parts of test/support that need no googletest give the fuzzer its buffers and references.
tilepack_program(api_fuzzer
  SOURCES *.cc ../test/support/array.cc ../test/support/attention.cc ../test/support/gguf.cc
          ../test/support/layer.cc ../test/support/scalar.cc ../test/support/steps.cc
          ../test/support/variants.cc
  LIBRARIES tilepack)
target_compile_options(api_fuzzer PRIVATE -O1)
set_source_files_properties(api_fuzzer.cc functions.cc operators.cc transformer.cc
  PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer)
target_link_options(api_fuzzer PRIVATE -fsanitize=fuzzer)
