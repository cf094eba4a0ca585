// Written by tools/fit_coefficients.py. Coefficients run from the lowest order up.
#pragma once

#include <array>

// clang-format off
namespace isobit::math::coefficients {

/// exp(r) = 1 + r + r²·P(r) on [-0.3467, 0.3467], to a relative error of 3.1e-09.
inline constexpr std::array exp{
    0x1.fffffcp-2,
    0x1.555492p-3,
    0x1.5558b0p-5,
    0x1.12398ap-7,
    0x1.6a4d70p-10,
};

/// log(1 + f) = f + f²·P(f) on [-0.3334, 0.3334], to a relative error of 4.7e-09.
inline constexpr std::array log{
    -0x1.000000p-1,
    0x1.555506p-2,
    -0x1.fffef2p-3,
    0x1.99d064p-3,
    -0x1.559d8ep-3,
    0x1.1ed37ep-3,
    -0x1.f31706p-4,
    0x1.1e77d6p-3,
    -0x1.07fa88p-3,
};

/// tanh(x) = x + x³·P(x²) on [0, 0.625], to a relative error of 4.5e-09.
inline constexpr std::array tanh{
    -0x1.555532p-2,
    0x1.1106fap-3,
    -0x1.b8367cp-5,
    0x1.51ffcep-6,
    -0x1.753152p-8,
};

}  // namespace isobit::math::coefficients
