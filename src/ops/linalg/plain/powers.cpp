#include "isobit/creation.h"
#include "isobit/linalg.h"
#include "ops/arguments.h"
#include "ops/array/one_call.h"
#include "ops/linalg/matrices.h"

namespace isobit::linalg {

Array matrix_power(const Array& x, int64_t n) {
  const ops::OneCall whole;
  require<LinAlgError>(x.ndim() >= 2 && x.dim(-1) == x.dim(-2),
                       "matrix_power: takes square matrices in the last two axes, not the shape {}", x.shape());
  if (n == 0) return broadcast_to(eye(x.dim(-1), {}, 0, {x.dtype(), x.device()}), x.shape());
  Array square = x;
  if (n < 0) {
    const ops::Matrices matrices("matrix_power", x);
    square = matrices.in_batch(inv(matrices.stack));
  }
  uint64_t bits = n < 0 ? 0 - static_cast<uint64_t>(n) : static_cast<uint64_t>(n);
  for (; bits % 2 == 0; bits /= 2) square = matmul(square, square);
  Array power = square;
  for (bits /= 2; bits != 0; bits /= 2) {
    square = matmul(square, square);
    if (bits % 2 == 1) power = matmul(power, square);
  }
  return whole.finish(power);
}

}  // namespace isobit::linalg
