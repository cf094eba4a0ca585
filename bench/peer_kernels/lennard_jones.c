// The forces of bench/inner_loops.py, for the type `real`.

static inline void pull(const real* x, int i, int j, real* sum) {
  const real dx = x[3 * i] - x[3 * j], dy = x[3 * i + 1] - x[3 * j + 1], dz = x[3 * i + 2] - x[3 * j + 2];
  const real r2 = dx * dx + dy * dy + dz * dz;
  if (r2 > 0 && r2 < (real)6.25) {
    const real s2 = 1 / r2, s6 = s2 * s2 * s2, size = 24 * s2 * s6 * (2 * s6 - 1);
    sum[0] += size * dx;
    sum[1] += size * dy;
    sum[2] += size * dz;
  }
}

void all_pairs(int n, const real* x, real* force) {
  for (int i = 0; i < n; ++i) {
    real sum[3] = {0};
    for (int j = 0; j < n; ++j) pull(x, i, j, sum);
    for (int axis = 0; axis < 3; ++axis) force[3 * i + axis] = sum[axis];
  }
}

void listed_pairs(int n, int width, const real* x, const int* near, const int* count, real* force) {
  for (int i = 0; i < n; ++i) {
    real sum[3] = {0};
    for (int k = 0; k < count[i]; ++k) pull(x, i, near[i * width + k], sum);
    for (int axis = 0; axis < 3; ++axis) force[3 * i + axis] = sum[axis];
  }
}
