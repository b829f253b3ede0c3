# Defines tilepack::pthreadpool and tilepack::cpuinfo. The installed package includes this file too.

find_package(Threads REQUIRED)

foreach(dependency pthreadpool cpuinfo)
  if(TARGET tilepack::${dependency})
    continue()
  endif()
  add_library(tilepack::${dependency} INTERFACE IMPORTED)
  if(TARGET ${dependency})
    # The enclosing project builds its own copy, and a program must not hold two.
    target_link_libraries(tilepack::${dependency} INTERFACE ${dependency})
  else()
    find_path(${dependency}_INCLUDE_DIR ${dependency}.h REQUIRED)
    find_library(${dependency}_LIBRARY ${dependency} REQUIRED)
    target_include_directories(tilepack::${dependency} INTERFACE ${${dependency}_INCLUDE_DIR})
    target_link_libraries(tilepack::${dependency} INTERFACE
      ${${dependency}_LIBRARY} Threads::Threads)
  endif()
endforeach()
