# Headers, the CMake package, pkg-config files and the .deb. tilepack_library() installs the libraries.

include(CMakePackageConfigHelpers)

file(GLOB headers CONFIGURE_DEPENDS include/*.h)
if(NOT TARGET tilepack-queue)
  list(FILTER headers EXCLUDE REGEX "/tilepack_queue\\.h$")
endif()
if(TILEPACK_SYMBOL_PREFIX)
  list(APPEND headers ${PROJECT_BINARY_DIR}/include/xnnpack_prefix.h)
  set(pc_definitions -DTILEPACK_PREFIXED)
endif()
install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tilepack)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilepack)
write_basic_package_version_file(tilepack-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS tilepack_headers EXPORT tilepack)
install(EXPORT tilepack NAMESPACE tilepack:: FILE tilepack-targets.cmake
  DESTINATION ${package_folder})
install(FILES cmake/tilepack-config.cmake cmake/dependencies.cmake
  ${PROJECT_BINARY_DIR}/tilepack-config-version.cmake DESTINATION ${package_folder})

# The paths are relative to the .pc file, so they hold wherever it is installed.
file(RELATIVE_PATH pc_to_headers
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR}/tilepack)
function(tilepack_install_pc name description requires libraries private_libraries)
  if(NOT BUILD_SHARED_LIBS)
    string(APPEND libraries " ${private_libraries}")
  endif()
  configure_file(cmake/library.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
tilepack_install_pc(tilepack "${PROJECT_DESCRIPTION}" "" -lpthreadpool "-lcpuinfo -lm -pthread")
if(TARGET tilepack-queue)
  tilepack_install_pc(tilepack-queue "Tilepack's task queue" tilepack "" "-lOpenCL -pthread")
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PACKAGE_CONTACT "The Tilepack authors")
  set(CPACK_DEBIAN_PACKAGE_NAME libtilepack-dev)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libcpuinfo-dev, libpthreadpool-dev")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  include(CPack)
endif()
