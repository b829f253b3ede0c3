tilepack_test(tilepack_test EVERY_ISA EMULATED
  SOURCES *.cc support/*.cc
  LIBRARIES tilepack_internal ${CMAKE_DL_LIBS})
