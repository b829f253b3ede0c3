tilepack_test(tilepack_test EVERY_ISA EMULATED
  SOURCES *.cc support/*.cc
  LIBRARIES tilepack_internal ${CMAKE_DL_LIBS})

# ./dev test-install builds the client from outside. Here it meets the warnings and clang-tidy.
tilepack_program(client SOURCES consumer/client.c LIBRARIES tilepack)

if(TARGET tilepack-queue)
  add_subdirectory(queue)
endif()
