cmake_minimum_required(VERSION 3.21)
project(client C)

if(TILEPACK_URL)
  include(FetchContent)
  FetchContent_Declare(tilepack GIT_REPOSITORY ${TILEPACK_URL} GIT_TAG main)
  FetchContent_MakeAvailable(tilepack)
else()
  find_package(tilepack 0.1 REQUIRED)
endif()

add_executable(client client.c)
target_link_libraries(client PRIVATE tilepack::tilepack)
