file(GLOB tests CONFIGURE_DEPENDS *.cpp)
add_executable(isobit_tests ${tests})
target_link_libraries(isobit_tests PRIVATE isobit isobit_internals GTest::gtest_main)
isobit_set_warnings(isobit_tests)
