# The core library. instruction_sets.bzl says which sources are compiled for which set.

include(CheckCCompilerFlag)

string(TOLOWER ${CMAKE_SYSTEM_PROCESSOR} tilepack_architecture)
string(REPLACE amd64 x86_64 tilepack_architecture ${tilepack_architecture})
string(REPLACE arm64 aarch64 tilepack_architecture ${tilepack_architecture})

# What a user of the library compiles with.
add_library(tilepack_headers INTERFACE)
target_include_directories(tilepack_headers INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/tilepack>)
target_link_libraries(tilepack_headers INTERFACE tilepack::pthreadpool)
if(TILEPACK_SYMBOL_PREFIX)
  include(cmake/prefix.cmake)
endif()

function(tilepack_add_objects name)
  add_library(${name} OBJECT ${ARGN})
  tilepack_compile_options(${name})
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_link_libraries(${name} PRIVATE tilepack_headers tilepack::cpuinfo)
  set(objects ${objects} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c)
list(FILTER sources EXCLUDE REGEX "^src/queue/")
set(objects "")
set(tilepack_built_sets "")

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS instruction_sets.bzl)
file(STRINGS instruction_sets.bzl rows REGEX "^    \\(")
foreach(row IN LISTS rows)
  string(REGEX MATCH "\"(.*)\", \"(.*)\", \"(.*)\", \"(.*)\"" row "${row}")
  set(isa ${CMAKE_MATCH_1})
  set(architecture ${CMAKE_MATCH_2})
  separate_arguments(groups UNIX_COMMAND "each ${CMAKE_MATCH_3}")
  separate_arguments(flags UNIX_COMMAND "${CMAKE_MATCH_4}")

  if(NOT architecture STREQUAL "any")
    if(NOT architecture STREQUAL tilepack_architecture
        OR (TILEPACK_INSTRUCTION_SETS AND NOT isa IN_LIST TILEPACK_INSTRUCTION_SETS))
      continue()
    endif()
    check_c_compiler_flag("${flags}" tilepack_can_build_${isa})
    if(NOT tilepack_can_build_${isa})
      message(WARNING "This compiler cannot build the ${isa} kernels, so they are left out.")
      continue()
    endif()
  endif()

  list(JOIN groups "|" any_group)
  set(isa_sources ${sources})
  list(FILTER isa_sources INCLUDE REGEX "\\.(${any_group})\\.c$")
  list(TRANSFORM groups PREPEND TP_GROUP_)
  tilepack_add_objects(tilepack_${isa} ${isa_sources})
  target_compile_options(tilepack_${isa} PRIVATE ${flags})
  target_compile_definitions(tilepack_${isa} PRIVATE TP_ISA=${isa} ${groups})
  if(TILEPACK_SANITIZE MATCHES undefined)
    # In unrolled loops these checks make compiling several times slower. ASan still sees each access.
    target_compile_options(tilepack_${isa} PRIVATE
      -fno-sanitize=pointer-overflow,alignment,null,object-size)
  endif()
  list(APPEND tilepack_built_sets ${isa})
endforeach()

list(FILTER sources EXCLUDE REGEX "\\.[a-z0-9]+\\.c$")
tilepack_add_objects(tilepack_common ${sources})
list(TRANSFORM tilepack_built_sets PREPEND TP_BUILT_ OUTPUT_VARIABLE built_definitions)
target_compile_definitions(tilepack_common PRIVATE ${built_definitions})
if(TILEPACK_BUILD_FUZZERS)
  # Coverage of the kernels' loops would only slow the search.
  target_compile_options(tilepack_common PRIVATE -fsanitize=fuzzer-no-link)
endif()

tilepack_library(tilepack LIBRARIES tilepack::cpuinfo m)
target_sources(tilepack PRIVATE ${objects})
target_link_libraries(tilepack PUBLIC tilepack_headers)

# The kernel tables are mostly pointers, whose relocations glibc 2.36 can take in packed form.
include(CheckCSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS LINKER:-z,pack-relative-relocs,--fatal-warnings)
check_c_source_compiles("#include <features.h>
  _Static_assert(__GLIBC_PREREQ(2, 36), \"\");
  int main(void) { return 0; }" tilepack_can_pack_relocations)
unset(CMAKE_REQUIRED_LINK_OPTIONS)
if(tilepack_can_pack_relocations)
  target_link_options(tilepack PRIVATE LINKER:-z,pack-relative-relocs)
endif()

# Tests and benchmarks reach names that a shared library hides.
if(BUILD_SHARED_LIBS)
  add_library(tilepack_internal STATIC EXCLUDE_FROM_ALL ${objects})
  target_link_libraries(tilepack_internal PUBLIC tilepack_headers PRIVATE tilepack::cpuinfo m)
else()
  add_library(tilepack_internal ALIAS tilepack)
endif()
