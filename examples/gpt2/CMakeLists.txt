find_path(jansson_INCLUDE_DIR jansson.h)
find_library(jansson_LIBRARY jansson)
if(NOT jansson_INCLUDE_DIR OR NOT jansson_LIBRARY OR CMAKE_CROSSCOMPILING)
  message(STATUS "Leaving out the GPT-2 example, which needs jansson and a native build")
  return()
endif()

set(model_sources checkpoint.c config.c model.c sampler.c session.c support.c)
include_directories(SYSTEM ${jansson_INCLUDE_DIR})

tilepack_program(gpt2 SOURCES main.c ${model_sources} LIBRARIES tilepack ${jansson_LIBRARY})

if(TILEPACK_BUILD_TESTS)
  tilepack_test(gpt2_test SOURCES test/*.cc ../../test/support/scalar.cc LIBRARIES tilepack)
  target_compile_definitions(gpt2_test PRIVATE GPT2_PROGRAM="$<TARGET_FILE:gpt2>")
  add_dependencies(gpt2_test gpt2)
endif()

if(TILEPACK_BUILD_FUZZERS)
  tilepack_program(gpt2_fuzzer
    SOURCES fuzz/*.c ${model_sources} LIBRARIES tilepack ${jansson_LIBRARY} -fsanitize=fuzzer)
  target_compile_options(gpt2_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
