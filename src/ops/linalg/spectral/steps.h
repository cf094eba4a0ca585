#pragma once

#include <cmath>

#include "ops/kernel_builder.h"
#include "ops/linalg/householder.h"

// The steps of eigh and svd, on stacks of matrices as in products.h. docs/linalg.md defines their bits.
namespace isobit::ops::spectral {

enum class Spectrum : std::uint8_t { eigenvalues, singular_values };

inline double epsilon_of(DType dtype) { return std::ldexp(1.0, -fraction_bits(part_dtype(dtype))); }

/// Where the results go. The vectors need not exist, and eigenvectors are the right ones.
struct Decomposition {
  /// (count, 1, size), in their final order.
  Tensor values;
  Tensor right{};
  Tensor left{};
};

/// The longest side that Jacobi's method takes. Two such matrices fit in every GPU's shared memory.
constexpr int longest_jacobi_side(DType dtype) { return dtype == complex128 ? 30 : 32; }

/// Decomposes matrices that are not wide, at any scale, in one launch. For eigenvalues it reads the lower triangle.
/// With `conjugates`, the right vectors are conjugated.
void plan_jacobi(Plan& plan, Spectrum spectrum, const Tensor& matrices, const Decomposition& results, bool conjugates);

/// A real tridiagonal or upper bidiagonal matrix B, with A = Q B Pᴴ.
struct Band {
  /// (count, 2, size): the diagonal, and the elements above it followed by a zero.
  Tensor elements;
  /// P, which leaves the first row alone. If A is Hermitian, Q is the same and is left out.
  Reflectors right{};
  Reflectors left{};
};

/// `copies` is (count, 1, size, size) with Hermitian matrices, or (count, 2, size, size) with Aᴴ and A. The greatest
/// element of each is near 1.
Band plan_band(Plan& plan, const Tensor& copies, bool keeps_reflectors);

/// Decomposes the elements of a Band by divide and conquer. The vectors are real, but may have a complex dtype.
void plan_divide_and_conquer(Plan& plan, Spectrum spectrum, const Tensor& band, const Decomposition& results);

}  // namespace isobit::ops::spectral
