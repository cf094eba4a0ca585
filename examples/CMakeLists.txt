add_executable(isobit_examples row_sums.cpp)
target_link_libraries(isobit_examples PRIVATE isobit::isobit)
isobit_set_warnings(isobit_examples)
