# The extension module tilepack._core. pip builds it, as pyproject.toml says.

find_package(Python 3.11 COMPONENTS Interpreter Development.SABIModule)
if(NOT Python_FOUND)
  message(FATAL_ERROR "The module needs CMake 3.26, and Python 3.11 or later with its headers. On Debian or Ubuntu:
    sudo apt-get install python3-dev")
endif()

file(GLOB sources CONFIGURE_DEPENDS binding/*.c)
Python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI ${sources})
tilepack_compile_options(_core)
set_target_properties(_core PROPERTIES C_VISIBILITY_PRESET hidden)
target_link_libraries(_core PRIVATE tilepack_internal)
# Tilepack's own names stay private, so that an XNNPACK in the same process never meets them.
target_link_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
install(TARGETS _core DESTINATION tilepack COMPONENT python EXCLUDE_FROM_ALL)

# ./dev wheel bundles the dependencies, and names a folder with their licences.
if(TILEPACK_BUNDLED_LICENCES)
  install(DIRECTORY ${TILEPACK_BUNDLED_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses
    COMPONENT python EXCLUDE_FROM_ALL)
endif()
