#include "harness.h"

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  isobit::set_default_device("interp");
  std::filesystem::create_directories("corpus");
  isobit::fuzz::write_seeds("corpus");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  isobit::fuzz::read_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
