file(GLOB tests CONFIGURE_DEPENDS *.cpp)
if(APPLE)
  # There is no NVRTC for it.
  list(FILTER tests EXCLUDE REGEX op_kernels_test)
endif()
add_executable(isobit_tests ${tests})
target_link_libraries(isobit_tests PRIVATE isobit isobit_internals GTest::gtest_main)
find_package(Eigen3 QUIET NO_MODULE)
if(Eigen3_FOUND)
  target_link_libraries(isobit_tests PRIVATE Eigen3::Eigen)
endif()
isobit_set_warnings(isobit_tests)
isobit_unite(isobit_tests)
# It sees the IR's Value, and other tests see the kernel language's.
set_source_files_properties(op_kernels_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# The time goes in the library, and optimising GoogleTest's macros is slow.
target_compile_options(isobit_tests PRIVATE -O0)
