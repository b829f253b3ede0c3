# Writes xnnpack_prefix.h, which renames each function of xnnpack.h in the library and its users.

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/xnnpack.h)
file(READ include/xnnpack.h header)
string(REGEX MATCHALL "xnn_[a-z0-9_]+\\(" renames "${header}")
list(REMOVE_DUPLICATES renames)
list(TRANSFORM renames REPLACE "(.+)\\(" "#define \\1 ${TILEPACK_SYMBOL_PREFIX}\\1\n")
list(JOIN renames "" renames)
file(CONFIGURE OUTPUT include/xnnpack_prefix.h CONTENT "${renames}")

target_include_directories(tilepack_headers INTERFACE
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_compile_definitions(tilepack_headers INTERFACE TILEPACK_PREFIXED)
