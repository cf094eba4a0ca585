// Written by tools/fit_coefficients.py.
#pragma once

#include <array>
#include <cstdint>

#include "math/floats.h"

// clang-format off
// NOLINTBEGIN(modernize-use-std-numbers)
namespace isobit::math::coefficients {

/// exp(r) = 1 + r + r²·P(r), to a relative error of
///   3.1e-09 on [-0.3467, 0.3467] in float32
///   3.7e-18 on [-0.3467, 0.3467] in float64
inline constexpr Coefficients exp{
    {0x1.fffffcp-2, 0x1.555492p-3, 0x1.5558aep-5, 0x1.1239a6p-7, 0x1.6a5274p-10},
    {0x1.000000000000ap-1, 0x1.555555555550bp-3, 0x1.555555555078dp-5, 0x1.1111111124aadp-7, 0x1.6c16c1843f278p-10,
     0x1.a01a013701fb3p-13, 0x1.a01999f820df7p-16, 0x1.71df0ed96ab50p-19, 0x1.28ad7551782f4p-22,
     0x1.ad9c9fc97df6dp-26},
};

/// exp(r) - 1 = r + r²·P(r), to a relative error of
///   4.3e-10 on [-0.3467, 0.3467] in float32
///   2.8e-19 on [-0.3467, 0.3467] in float64
inline constexpr Coefficients expm1{
    {0x1.000000p-1, 0x1.555554p-3, 0x1.5554f8p-5, 0x1.1112dap-7, 0x1.6d3a3ap-10, 0x1.9e6f58p-13},
    {0x1.000000p-1, 0x1.5555555555559p-3, 0x1.5555555555558p-5, 0x1.111111110f6fbp-7, 0x1.6c16c16c16e3dp-10,
     0x1.a01a01afa5206p-13, 0x1.a01a019c9fc34p-16, 0x1.71ddf91e9a2d7p-19, 0x1.27e4fbf23090bp-22,
     0x1.af5d38c40a2ebp-26, 0x1.1f3473e5a83b3p-29},
};

/// 1 - exp(-r) = r + r²·P(r), to a relative error of
///   1.4e-08 on [-0.3467, 0.3467] in float32
///   1.9e-17 on [-0.3467, 0.3467] in float64
inline constexpr Coefficients decay{
    {-0x1.fffffep-2, 0x1.5554b4p-3, -0x1.5556f2p-5, 0x1.122546p-7, -0x1.6b9c86p-10},
    {-0x1.0000000000005p-1, 0x1.555555555554ep-3, -0x1.5555555552259p-5, 0x1.11111111150e7p-7,
     -0x1.6c16c17ecfd39p-10, 0x1.a01a01861cf9fp-13, -0x1.a019a7b4c1927p-16, 0x1.71de6878d5c19p-19,
     -0x1.28a190bc71b99p-22, 0x1.ae9621064e271p-26},
};

/// tanh(x) = x + x³·P(x²), to a relative error of
///   4.5e-09 on [0, 0.625] in float32
///   1.0e-17 on [0, 0.625] in float64
inline constexpr Coefficients tanh{
    {-0x1.555532p-2, 0x1.1106f6p-3, -0x1.b835a4p-5, 0x1.51f8d0p-6, -0x1.750cf8p-8},
    {-0x1.55555555554ffp-2, 0x1.111111110ac94p-3, -0x1.ba1ba1b503ae1p-5, 0x1.664f477a630bfp-6,
     -0x1.226e161fbdd4bp-7, 0x1.d6cf2685ebd38p-9, -0x1.7d68938077b3ap-10, 0x1.3365ac9b38ceep-11,
     -0x1.df5241745125dp-13, 0x1.4389d3e95422ap-14, -0x1.0d98e539fee89p-16},
};

/// log(1 + f) = f + f²·P(f), to a relative error of
///   4.7e-09 on [-0.3334, 0.3334] in float32
inline constexpr Coefficients log{
    {-0x1.000000p-1, 0x1.555506p-2, -0x1.fffef8p-3, 0x1.99d056p-3, -0x1.559cc2p-3, 0x1.1ed4a8p-3, -0x1.f328fep-4,
     0x1.1e71d4p-3, -0x1.07d8c6p-3},
    {},
};

/// log((2 + t) / (2 - t)) = t + t³·P(t²), to a relative error of
///   8.1e-10 on [0, 0.3432] in float32
///   1.2e-18 on [0, 0.3432] in float64
inline constexpr Coefficients log_ratio{
    {0x1.55557ap-4, 0x1.995ed6p-7, 0x1.31e09ap-9},
    {0x1.5555555555592p-4, 0x1.999999997ff1ep-7, 0x1.24924941e1742p-9, 0x1.c71c5213b1303p-12, 0x1.74663d2ed5e69p-14,
     0x1.39a1deb149577p-16, 0x1.2f0443ce224ebp-18},
};

/// log((2 + t) / (2 - t)) = t + t³/12 + t⁵·P(t²), to a relative error of
///   8.5e-12 on [0, 0.3432] in float32
///   7.6e-23 on [0, 0.3432] in float64
inline constexpr Coefficients log_ratio_rest{
    {0x1.999a00p-7, 0x1.245278p-9, 0x1.dfa3bap-12},
    {0x1.9999999999996p-7, 0x1.2492492492f51p-9, 0x1.c71c71c5968b8p-12, 0x1.745d18295b3e7p-14,
     0x1.3b1364c7306fbp-16, 0x1.11206fa08bb71p-18, 0x1.de3d5903ddc45p-21, 0x1.eac6aef3672acp-23},
};

/// sin(r) = r + r³·P(r²), to a relative error of
///   4.2e-09 on [0, 0.792] in float32
///   3.7e-18 on [0, 0.786] in float64
inline constexpr Coefficients sin{
    {-0x1.555544p-3, 0x1.1106c6p-7, -0x1.991c26p-13},
    {-0x1.5555555555548p-3, 0x1.111111110f730p-7, -0x1.a01a019be9214p-13, 0x1.71de35552b11dp-19,
     -0x1.ae5e4b838fd0fp-26, 0x1.5d8b556e12f11p-33},
};

/// cos(r) = 1 - r²/2 + r⁴·P(r²), to a relative error of
///   1.3e-10 on [0, 0.792] in float32
///   5.8e-20 on [0, 0.786] in float64
inline constexpr Coefficients cos{
    {0x1.55554ap-5, -0x1.6c0c18p-10, 0x1.99e054p-16},
    {0x1.555555555554bp-5, -0x1.6c16c16c15009p-10, 0x1.a01a019c8d290p-16, -0x1.27e4f7efb0d89p-22,
     0x1.1ee9da4b241d7p-29, -0x1.8fa5a16762b13p-37},
};

/// asin(x) = x + x³·P(x²), to a relative error of
///   4.9e-09 on [0, 0.5] in float32
///   1.5e-17 on [0, 0.5] in float64
inline constexpr Coefficients asin{
    {0x1.5555c8p-3, 0x1.330204p-4, 0x1.747bb8p-5, 0x1.8c3e4cp-6, 0x1.595c6ap-5},
    {0x1.5555555555390p-3, 0x1.333333336e835p-4, 0x1.6db6db4277949p-5, 0x1.f1c72c3a28606p-6, 0x1.6e89f41e4e3d4p-6,
     0x1.1c6be3e8c4be0p-6, 0x1.c6fd90903f13ep-7, 0x1.8ec458c9cb146p-7, 0x1.abc2d19ea46d3p-8, 0x1.3ffdbbc82334ap-6,
     -0x1.09e21ac978765p-6, 0x1.0572c6b5ae429p-5},
};

/// atan(t) = t + t³·P(t²), to a relative error of
///   5.4e-09 on [0, 0.5] in float32
///   4.1e-18 on [0, 0.5] in float64
inline constexpr Coefficients atan{
    {-0x1.555512p-2, 0x1.997b04p-3, -0x1.22497ep-3, 0x1.9ff838p-4, -0x1.a3c92ep-5},
    {-0x1.5555555555516p-2, 0x1.999999999113ap-3, -0x1.249249215d9fcp-3, 0x1.c71c7090cce7bp-4,
     -0x1.745cf4c828e1ep-4, 0x1.3b113d8db6956p-4, -0x1.10f31cf33343dp-4, 0x1.dfe95954a0bf5p-5,
     -0x1.a397d9796d453p-5, 0x1.56f42f4eaffdfp-5, -0x1.c17a94c361920p-6, 0x1.4b7c8c12a680dp-7},
};

/// erf(x) = 1 - exp(-(x + x·P(x))), to a weighted error of
///   8.6e-08 on [0, 4] in float32
///   7.7e-17 on [0, 6] in float64
inline constexpr Coefficients erf{
    {0x1.06ebaap-3, 0x1.45f2e2p-1, 0x1.a508fap-4, -0x1.3b3f1ep-6, 0x1.41d442p-14, 0x1.62ad7ap-10, -0x1.b73c88p-12,
     0x1.826536p-15},
    {0x1.06eba8214db69p-3, 0x1.45f306dc9c84fp-1, 0x1.a4f4e2a1bc532p-4, -0x1.396685986b214p-6,
     -0x1.b6b66a44a870cp-13, 0x1.bca656bf5b660p-10, -0x1.3563a419b4507p-11, 0x1.b155a20adff62p-16,
     0x1.0f1b1b732d1b1p-14, -0x1.f7f6b7500e556p-16, 0x1.07bb29cf30294p-18, 0x1.21d144dde785ep-19,
     -0x1.1aa10020de5d9p-20, -0x1.db959412b7682p-23, 0x1.0b8371c1a953cp-21, -0x1.61400e0d5f277p-22,
     0x1.33fa1a94f9746p-23, -0x1.909883adefb86p-25, 0x1.91ea7a5e8d1abp-27, -0x1.37d418dd304f2p-29,
     0x1.7068cb647db0dp-32, -0x1.409d0cf60aa59p-35, 0x1.8367ad73257ebp-39, -0x1.2205142563cfdp-43,
     0x1.94db8fea3fc86p-49},
};

/// erfinv(x) = x·(√π/2 + w·P(w - 3)), where w = -log(1 - x²), to a weighted error of
///   7.5e-09 on [-3, 3.24] in float32
///   2.0e-17 on [-3, 3.24] in float64
inline constexpr Coefficients erfinv{
    {0x1.f75726p-3, -0x1.69df00p-10, -0x1.7cc8dcp-10, 0x1.aee27ep-13, -0x1.cf1a50p-19, -0x1.9e2b44p-19,
     0x1.d64ed0p-22, 0x1.ce82f0p-29, -0x1.fb8e26p-28, 0x1.62b2f6p-31},
    {0x1.f7572654c9010p-3, -0x1.69df13faf5bd9p-10, -0x1.7cc83828ad12dp-10, 0x1.aee2b1a590a10p-13,
     -0x1.d1541cefaf0fdp-19, -0x1.9dd047d30eea1p-19, 0x1.ddde5cb6b513ap-22, 0x1.c43abd7cd3ddap-30,
     -0x1.2227db5d655eep-27, 0x1.10d034441221fp-30, 0x1.5ae1bf214eb08p-35, -0x1.9f8bf753a79e5p-36,
     0x1.27360ca25961dp-39, 0x1.c3cba2e84668fp-43, -0x1.23faea80e2f16p-44, 0x1.1b59f816b3824p-48,
     0x1.cfc1f0ef5366dp-51, -0x1.8d7dbe7f96bfap-53, 0x1.c8d78cba1e737p-59, 0x1.ade58f02dff72p-59,
     -0x1.4d439ec07b308p-62, -0x1.8d644a33c1a18p-66, 0x1.0455d65283e91p-68},
};

/// erfinv(x) = s + P(s - 4), where s² = -log(1 - x²), to a relative error of
///   2.4e-08 on [-1.503, 0] in float32
///   1.3e-17 on [-1.503, 2.004] in float64
inline constexpr Coefficients erfinv_tail{
    {-0x1.481f98p-3, 0x1.36f914p-7, 0x1.3dda7ap-10, -0x1.01ffc8p-10, 0x1.ca85bep-14, -0x1.a8c624p-13},
    {-0x1.481f8bb2dc159p-3, 0x1.372133eee90c0p-7, 0x1.489feee3cdfe0p-10, -0x1.bfc3d01168f22p-11,
     0x1.359eeb7d30e29p-12, -0x1.61bcb203d0a4ap-14, 0x1.660922fb6f059p-16, -0x1.334fa62385cbcp-18,
     0x1.3a7ed64c85bb5p-21, 0x1.510de30702f2fp-23, -0x1.6e4763c74efe1p-23, 0x1.69235b5d1d3c5p-24,
     -0x1.d1938d2e7ae1bp-26, 0x1.209185e547a7bp-28, 0x1.5f345391c5514p-30, -0x1.4d4e382c1963ep-30,
     0x1.fae94f3af9ecfp-32, -0x1.73af6c03be654p-34, -0x1.dc29d270fdc12p-37, 0x1.241c1d256e300p-36,
     -0x1.984d74baa2d8dp-38, 0x1.3a204273f8093p-41, 0x1.562c7ba3113c8p-42, -0x1.140ae0b862d0ep-43,
     0x1.35e6ec72140fep-46, -0x1.b604e677b96e9p-51},
};

// Constants, as sums of floats.

inline constexpr Coefficients ln2{
    {0x1.62e430p-1, -0x1.05c610p-29},
    {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56},
};

inline constexpr Coefficients log2e{
    {0x1.715476p+0, 0x1.4ae0c0p-26},
    {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56},
};

inline constexpr Coefficients log10e{
    {0x1.bcb7b2p-2, -0x1.5b235ep-27},
    {0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57},
};

inline constexpr Coefficients half_pi{
    {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50},
    {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110},
};

inline constexpr Coefficients twelfth{
    {0x1.555556p-4, -0x1.555556p-29},
    {0x1.5555555555555p-4, 0x1.5555555555555p-58},
};

inline constexpr Coefficients erfinv_slope_less_one{
    {-0x1.d203b8p-4},
    {-0x1.d203b725884abp-4},
};

/// The first part is short enough that its product with any exponent is exact.
inline constexpr Coefficients short_ln2{
    {0x1.62e000p-1, 0x1.0bfbe8p-15},
    {0x1.62e42fefa4000p-1, -0x1.8432a1b0e2634p-43},
};

/// The bits of 2/π after the point.
inline constexpr std::array<std::uint64_t, 19> two_over_pi
    {0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
     0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
     0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
     0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

}  // namespace isobit::math::coefficients
// NOLINTEND(modernize-use-std-numbers)
