# libggml-tilepack.so, which holds the whole library and exports only what ggml loads it by.

# ggml_DIR is PREFIX/lib/cmake/ggml, or build/ggml in a llama.cpp checkout. The CMake package in the
# latter does not work until it is installed, so this looks for the files themselves.
set(ggml_DIR "" CACHE PATH "The folder of ggml's CMake package")
find_path(ggml_include ggml-backend.h NO_CACHE REQUIRED
  HINTS ${ggml_DIR}/../../../include ${ggml_DIR}/../../ggml/include)
find_library(ggml_library libggml.so NO_CACHE HINTS ${ggml_DIR}/../.. ${ggml_DIR}/../bin)
if(NOT ggml_library)
  message(FATAL_ERROR "There is no libggml.so near ggml_DIR, \"${ggml_DIR}\". "
    "llama.cpp must be built with shared libraries, as it is by default.")
endif()
get_filename_component(ggml_folder ${ggml_library} DIRECTORY)
include_directories(SYSTEM ${ggml_include})

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ggml-tilepack MODULE ${sources})
tilepack_compile_options(ggml-tilepack)
target_compile_definitions(ggml-tilepack PRIVATE _GNU_SOURCE)
# ggml's functions come from the program. Linking to ggml would let LD_PRELOAD replace the program's
# own with this one. Its CPU back end is left pointing at our code, which must therefore stay loaded.
target_link_libraries(ggml-tilepack PRIVATE tilepack_internal ${CMAKE_DL_LIBS})
target_link_options(ggml-tilepack PRIVATE LINKER:-z,lazy,-z,nodelete,--exclude-libs,ALL)
set_target_properties(ggml-tilepack PROPERTIES
  C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS ggml-tilepack DESTINATION ${CMAKE_INSTALL_LIBDIR})

if(TILEPACK_BUILD_TESTS AND EXISTS ${ggml_folder}/libllama.so)
  tilepack_test(ggml_test EVERY_ISA SOURCES test/*.cc
    LIBRARIES ${ggml_folder}/libllama.so ${ggml_library} ${ggml_folder}/libggml-base.so)
  target_compile_definitions(ggml_test PRIVATE BACKEND_PATH="$<TARGET_FILE:ggml-tilepack>")
  # A packaged llama.cpp brings its own C++ runtime. One test stands in for a function of ggml's.
  target_link_options(ggml_test PRIVATE LINKER:--allow-shlib-undefined,--export-dynamic)
  add_dependencies(ggml_test ggml-tilepack)

  # The variable also reaches programs without ggml, such as env here.
  tilepack_add_run(ggml_test.preloaded uncapped LD_PRELOAD=$<TARGET_FILE:ggml-tilepack>
    env ${ggml_folder}/../bin/llama-server --list-devices)
  set_tests_properties(ggml_test.preloaded PROPERTIES PASS_REGULAR_EXPRESSION "Tilepack: Tilepack")
endif()
