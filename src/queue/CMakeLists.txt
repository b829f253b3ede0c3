find_package(OpenCL QUIET)
if(NOT OpenCL_FOUND OR CMAKE_CROSSCOMPILING)
  message(STATUS "tilepack-queue is left out: it needs OpenCL's headers and ICD loader")
  return()
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS opencl/kernels.cl)
file(READ opencl/kernels.cl hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${hex})
file(CONFIGURE OUTPUT include/src/queue/opencl/kernels.inc CONTENT "${bytes}\n")

tilepack_library(tilepack-queue SOURCES *.c opencl/*.c LIBRARIES ${OpenCL_LIBRARY})
target_link_libraries(tilepack-queue PUBLIC tilepack)
# Workers, and the threads of OpenCL drivers, would crash if dlclose() unmapped their code.
target_link_options(tilepack-queue PRIVATE LINKER:-z,nodelete)
target_compile_definitions(tilepack-queue PRIVATE _GNU_SOURCE)
target_include_directories(tilepack-queue SYSTEM PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR}/include ${OpenCL_INCLUDE_DIR})
