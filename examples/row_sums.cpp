// One fused kernel on every device, and a check that the bits agree.
#include <isobit/isobit.h>

#include <iostream>

namespace ib = isobit;

namespace {

std::vector<float> row_sums(const ib::Device& device) {
  const ib::Array x = ib::reshape(ib::linspace(-4, 4, 3000, true, {.device = device}), {3, 1000});
  return ib::sum(ib::sigmoid(x) * ib::tanh(x), {-1}).to_vector<float>();
}

}  // namespace

int main() {
  const std::vector<float> expected = row_sums("interp");
  bool agree = true;
  for (const ib::Device& device : ib::devices()) {
    const std::vector<float> sums = row_sums(device);
    std::cout << device.name() << ": " << std::hexfloat << sums[0] << ' ' << sums[1] << ' ' << sums[2] << '\n';
    agree = agree && sums == expected;
  }
  return agree ? 0 : 1;
}
