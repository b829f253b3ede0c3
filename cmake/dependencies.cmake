# Defines tilepack::pthreadpool and tilepack::cpuinfo. The installed package includes this file too.

find_package(Threads REQUIRED)

# Stops with advice unless a search for one of the dependencies has succeeded.
function(tilepack_require found dependency)
  if(NOT ${found})
    message(FATAL_ERROR "Tilepack needs ${dependency}, which was not found. On Debian or Ubuntu:
    sudo apt-get install libcpuinfo-dev libpthreadpool-dev libfp16-dev
Elsewhere, install cpuinfo, pthreadpool and FP16, and list their folders in CMAKE_PREFIX_PATH.")
  endif()
endfunction()

foreach(dependency pthreadpool cpuinfo)
  if(TARGET tilepack::${dependency})
    continue()
  endif()
  add_library(tilepack::${dependency} INTERFACE IMPORTED)
  if(TARGET ${dependency})
    # The enclosing project builds its own copy, and a program must not hold two.
    target_link_libraries(tilepack::${dependency} INTERFACE ${dependency})
  else()
    find_path(${dependency}_INCLUDE_DIR ${dependency}.h)
    find_library(${dependency}_LIBRARY ${dependency})
    tilepack_require(${dependency}_INCLUDE_DIR ${dependency}.h)
    tilepack_require(${dependency}_LIBRARY lib${dependency})
    target_include_directories(tilepack::${dependency} INTERFACE ${${dependency}_INCLUDE_DIR})
    target_link_libraries(tilepack::${dependency} INTERFACE
      ${${dependency}_LIBRARY} Threads::Threads)
  endif()
endforeach()
