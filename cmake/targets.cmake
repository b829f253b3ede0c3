# The functions that every folder declares its targets with. SOURCES are globs, relative to the
# calling folder, and internal headers are included by their path from the root.

find_path(fp16_INCLUDE_DIR fp16.h)
tilepack_require(fp16_INCLUDE_DIR fp16.h)

function(tilepack_compile_options target)
  set_target_properties(${target} PROPERTIES
    C_STANDARD 11 C_EXTENSIONS OFF CXX_STANDARD 17 CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${fp16_INCLUDE_DIR})
  target_compile_definitions(${target} PRIVATE
    _DEFAULT_SOURCE $<$<PLATFORM_ID:Windows>:_USE_MATH_DEFINES>)
  # The kernels need unrolling in any build type, and round only where the source says so.
  # These follow the enclosing project's flags, and so undo its -Ofast or -ffast-math.
  target_compile_options(${target} PRIVATE
    -O2 -fno-fast-math -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow
    "$<$<COMPILE_LANGUAGE:C>:-Wconversion;-Wno-sign-conversion>"
    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>"
    # Enumerators are C's integer constants.
    "$<$<COMPILE_LANG_AND_ID:C,Clang>:-Wno-enum-enum-conversion;-Wno-enum-float-conversion>"
    $<$<BOOL:${TILEPACK_WERROR}>:-Werror>)
  # At link time those flags add start-up code that flushes denormals in the whole process.
  target_link_options(${target} PRIVATE -O2 -fno-fast-math -fno-unsafe-math-optimizations)
  if(TILEPACK_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${TILEPACK_SANITIZE} -fno-sanitize-recover=all -g1)
    target_link_options(${target} PRIVATE -fsanitize=${TILEPACK_SANITIZE})
  endif()
endfunction()

# tilepack_library(NAME SOURCES glob... [LIBRARIES private...])
# An installed library, also known as tilepack::NAME. It exports what its header marks as visible.
function(tilepack_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_library(${name})
  if(arg_SOURCES)
    file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
    target_sources(${name} PRIVATE ${sources})
  endif()
  add_library(tilepack::${name} ALIAS ${name})
  tilepack_compile_options(${name})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
  # Before 1.0, a minor version may change the ABI.
  set_target_properties(${name} PROPERTIES
    C_VISIBILITY_PRESET hidden
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    INSTALL_RPATH $ORIGIN
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  install(TARGETS ${name} EXPORT tilepack)
endfunction()

# tilepack_program(NAME SOURCES glob... LIBRARIES library...)
# An executable in bin/ of the build folder. Link tilepack, or tilepack_internal for "src/...".
function(tilepack_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  add_executable(${name} ${sources})
  tilepack_compile_options(${name})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} m)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  if(TILEPACK_SANITIZE STREQUAL "thread")
    target_sources(${name} PRIVATE ${PROJECT_SOURCE_DIR}/test/tsan_pool.c)
    target_link_options(${name} PRIVATE LINKER:--wrap=pthreadpool_parallelize_1d)
  endif()
endfunction()

# tilepack_test(NAME SOURCES glob... LIBRARIES library... [EVERY_ISA] [EMULATED])
# A googletest program, with its runs.
function(tilepack_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EVERY_ISA;EMULATED" "" "")
  tilepack_program(${name} ${arg_UNPARSED_ARGUMENTS} GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O1)
  tilepack_add_runs(${name} ${ARGN})
endfunction()

# tilepack_add_runs(PROGRAM [EVERY_ISA] [EMULATED] [ARGUMENTS argument...])
# Has ctest run a program from the root, and sets `runs` to the names of the runs. EVERY_ISA repeats
# it under each TILEPACK_MAX_ISA, less the kernel suites, which already cover every set. EMULATED
# repeats it on each of TILEPACK_EMULATED_CPUS.
function(tilepack_add_runs name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EVERY_ISA;EMULATED" "" "ARGUMENTS;SOURCES;LIBRARIES")
  set(command $<TARGET_FILE:${name}> ${arg_ARGUMENTS})
  set(runs "")
  if(NOT CMAKE_CROSSCOMPILING)
    tilepack_add_run(${name} uncapped "" ${command})
  endif()
  if(arg_EVERY_ISA AND NOT CMAKE_CROSSCOMPILING)
    foreach(isa IN LISTS tilepack_built_sets)
      tilepack_add_run(${name}.${isa} capped TILEPACK_MAX_ISA=${isa}
        ${command} --gtest_filter=-*Kernel*.*)
    endforeach()
  endif()
  if(arg_EMULATED)
    foreach(cpu IN LISTS TILEPACK_EMULATED_CPUS)
      # An OpenCL driver would spend minutes compiling under the emulator, so it is hidden.
      tilepack_add_run(${name}.${cpu} emulated "TILEPACK_TEST_LIGHT=1;OCL_ICD_VENDORS=/dev/null"
        qemu-${tilepack_architecture} -cpu ${cpu} ${command})
    endforeach()
  endif()
  set(runs ${runs} PARENT_SCOPE)
endfunction()

function(tilepack_add_run name label environment)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS ${label} ENVIRONMENT "${environment}")
  set(runs ${runs} ${name} PARENT_SCOPE)
endfunction()
