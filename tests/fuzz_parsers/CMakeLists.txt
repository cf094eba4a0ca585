# Each is a libFuzzer program, which needs Clang. It works in the current folder, and puts its seeds in corpus/.
add_library(fuzz_harness OBJECT harness.cpp)
target_link_libraries(fuzz_harness PUBLIC isobit isobit_internals)
isobit_set_warnings(fuzz_harness)

foreach(reader npy safetensors cache)
  add_executable(fuzz_${reader} ${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE fuzz_harness -fsanitize=fuzzer)
  isobit_set_warnings(fuzz_${reader})
endforeach()
