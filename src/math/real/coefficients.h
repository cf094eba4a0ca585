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

/// lgamma(2 + t) = (1 - γ)·t + t²·P(t), to a relative error of
///   7.8e-10 on [-0.5, 0.5] in float32
///   1.9e-18 on [-0.5, 0.5] in float64
inline constexpr Coefficients lgamma{
    {0x1.4a34ccp-2, -0x1.13e002p-4, 0x1.5132b8p-6, -0x1.e4079ep-8, 0x1.7abcdep-9, -0x1.37afb0p-10, 0x1.0babc0p-11,
     -0x1.03699ap-12, 0x1.cbfd4ep-14},
    {0x1.4a34cc4a60fa6p-2, -0x1.13e001a55760ap-4, 0x1.51322ac7d8542p-6, -0x1.e404fc218c46dp-8, 0x1.7add6eadd993fp-9,
     -0x1.38ac5c2eceea5p-10, 0x1.0b36af61eb345p-11, -0x1.d3fd4a2604aeap-13, 0x1.a127cb8c90c12p-14,
     -0x1.78dede4fb1a46p-15, 0x1.5808cb32cf0f4p-16, -0x1.3cabca0495f68p-17, 0x1.2620a92f9ab86p-18,
     -0x1.12feb26d4b669p-19, 0x1.f024666d9f37fp-21, -0x1.c47ff69cdb57bp-22, 0x1.274eda25a010bp-22,
     -0x1.31e315502f535p-23},
};

/// lgamma(x) = (x - ½)·log(x) - x + ½·log(2π) + r·P(r²), where r = 1 / x, to a weighted error of
///   4.9e-10 on [0, 0.25] in float32
///   2.3e-18 on [0, 0.25] in float64
inline constexpr Coefficients stirling{
    {0x1.555552p-4, -0x1.6bdd62p-9, 0x1.81b462p-11},
    {0x1.5555555555549p-4, -0x1.6c16c16bb5c9cp-9, 0x1.a019ffe13f6b3p-11, -0x1.381295cf984ccp-11,
     0x1.b90dd92afbf57p-11, -0x1.f0c15555e45fbp-10, 0x1.7a88527464a62p-8, -0x1.25a23c9f186bdp-6,
     0x1.1b5e59fa98345p-5},
};

/// sin(πr) / (πr·(1 - r²)) = 1 + r²·P(r²), to a relative error of
///   6.4e-10 on [0, 0.5] in float32
///   3.9e-18 on [0, 0.5] in float64
inline constexpr Coefficients sinc{
    {-0x1.4a34cap-1, 0x1.559e6ep-3, -0x1.87e6eap-6, 0x1.141c0ep-9},
    {-0x1.4a34cc4a60f9bp-1, 0x1.559f9ee16c173p-3, -0x1.884a2c83d8530p-6, 0x1.20eec9ba348d3p-9,
     -0x1.2929b3524b726p-13, 0x1.c371d385b7d5cp-18, -0x1.0091ae2a89fe8p-22},
};

/// digamma(x) / (x - root) = slope + t·P(t), where t = x - 1.5, to a relative error of
///   1.0e-09 on [-0.5, 0.5] in float32
///   6.9e-19 on [-0.5, 0.5] in float64
inline constexpr Coefficients digamma{
    {-0x1.b1cb62p-2, 0x1.eca18ep-3, -0x1.2fef52p-3, 0x1.850eecp-4, -0x1.fb248cp-5, 0x1.4ea5a8p-5, -0x1.bc81dap-6,
     0x1.1832e2p-6, -0x1.69b636p-7, 0x1.665f6ap-7, -0x1.fa4224p-8},
    {-0x1.b1cb63005ee96p-2, 0x1.eca189b8e6f6bp-3, -0x1.2feeeb98a7f0cp-3, 0x1.8512e590393a3p-4,
     -0x1.fb44202988b02p-5, 0x1.4de9aa1761625p-5, -0x1.b9f8b154923bfp-6, 0x1.2564717dbb757p-6,
     -0x1.8635585a8405ap-7, 0x1.03c0ad1721f9dp-7, -0x1.5a081b7032434p-8, 0x1.cd202611987cep-9,
     -0x1.334f790e7053bp-9, 0x1.99d31e8bcbee0p-10, -0x1.114ff527edd5cp-10, 0x1.6a4347e138f8ep-11,
     -0x1.e0e5548796c8bp-12, 0x1.53a6eb9376f50p-12, -0x1.cfed83b3748a4p-13, 0x1.94c9960e3c008p-14,
     -0x1.d8c32707e3748p-15, 0x1.f2b0802da8bb2p-14, -0x1.62a01f3d994a6p-14},
};

/// log(x) - digamma(x) = r/2 + r²·P(r²), where r = 1 / x, to a weighted error of
///   4.6e-10 on [0, 0.25] in float32
///   4.3e-18 on [0, 0.25] in float64
inline constexpr Coefficients digamma_tail{
    {0x1.55552ep-4, -0x1.1094cap-7, 0x1.cf6b82p-9},
    {0x1.55555555552c1p-4, -0x1.1111110db2283p-7, 0x1.04103aeb85f08p-8, -0x1.110e570046695p-8, 0x1.efc8ae0f1d9a1p-8,
     -0x1.526c8ff48adefp-6, 0x1.25dffdbce7dbbp-4, -0x1.e614258223301p-3, 0x1.dcb2fc7b1b2d9p-2},
};

/// πr·cot(πr) / (1 - 4r²) = 1 + r²·P(r²), to a relative error of
///   1.1e-09 on [0, 0.5] in float32
///   7.3e-19 on [0, 0.5] in float64
inline constexpr Coefficients cotangent{
    {0x1.6b9672p-1, 0x1.5a08cep-1, 0x1.5703ccp-1, 0x1.4c8914p-1, 0x1.a0de22p-1, 0x1.3a5028p-6, 0x1.002d7ep+1},
    {0x1.6b96676b3e0bcp-1, 0x1.5a0d12fb013fbp-1, 0x1.5671eabc5ed73p-1, 0x1.559ad00e89810p-1, 0x1.55668ddbb1ec9p-1,
     0x1.5558f80bab0b0p-1, 0x1.5562cd7015becp-1, 0x1.54acd4b2701c7p-1, 0x1.5bcf69ebd1e24p-1, 0x1.27117003f457dp-1,
     0x1.224fb1f916567p+0, -0x1.0d337b9bca12cp+0, 0x1.3eb3fc304aeafp+2, -0x1.8871d31f55930p+2, 0x1.887f1bcda68c7p+2},
};

/// (1 + 2x)·exp(x²)·erfc(x) = 1 + s·P(s - ½), where s = x / (x + 4), to a weighted error of
///   3.6e-09 on [-0.5, 0.5] in float32
///   8.4e-18 on [-0.5, 0.5] in float64
inline constexpr Coefficients erfc{
    {0x1.dd2c8cp-2, -0x1.7d8f1cp+0, 0x1.8d4ec6p+1, -0x1.4793a6p+2, 0x1.c03982p+2, -0x1.003ffap+3, 0x1.e1ad7cp+2,
     -0x1.62c0d8p+2, 0x1.63c212p+1, -0x1.70c37cp-2, -0x1.7b6cfap-1, 0x1.e3e00cp-2},
    {0x1.dd2c8b74febf6p-2, -0x1.7d8f1c4524741p+0, 0x1.8d4ecb405c608p+1, -0x1.47938f4c73209p+2, 0x1.c0398cb6f1c1ap+2,
     -0x1.00428c8fe438fp+3, 0x1.e1a95642f2b8fp+2, -0x1.625ed09b162ffp+2, 0x1.63f2605d6db06p+1,
     -0x1.a2bed8a75bf2cp-2, -0x1.77d65d78bcdccp-1, 0x1.4dcd6326f2ee7p-1, -0x1.1ed14ae810687p-4,
     -0x1.09eb503ef45a4p-2, 0x1.369fe299ff0b7p-3, 0x1.216648eff1322p-4, -0x1.a5f9e7a907fdfp-4,
     -0x1.2eef9b657abeep-7, 0x1.e37fc98b0b580p-5, -0x1.a517dc9f39c52p-8, -0x1.ebb7ac4f9a7d2p-6,
     0x1.086d93a98da79p-7, 0x1.4853911f7f605p-7, -0x1.1a49f3ef0fb52p-8},
};

/// i0(x) = 1 + q·P(q), where q = x²/4, to a relative error of
///   4.9e-10 on [0, 16] in float32
///   1.2e-18 on [0, 16] in float64
inline constexpr Coefficients i0{
    {0x1.000000p+0, 0x1.000000p-2, 0x1.c71c6ap-6, 0x1.c71d32p-10, 0x1.233e50p-14, 0x1.032ce2p-19, 0x1.4f386ap-25,
     0x1.65429ep-31, 0x1.877cf6p-38, 0x1.3556b4p-43},
    {0x1.000000p+0, 0x1.ffffffffffffcp-3, 0x1.c71c71c71c7bdp-6, 0x1.c71c71c71b3f4p-10, 0x1.23456789bf09ap-14,
     0x1.02e85c0723080p-19, 0x1.522a441b66467p-25, 0x1.522a417195a10p-31, 0x1.0b315165cecb1p-37,
     0x1.55ff6bc95273fp-44, 0x1.69e51fab1980dp-51, 0x1.40ab9799b5bbap-58, 0x1.f278b265b888dp-66,
     0x1.10e4e6bd79f34p-73, 0x1.1c5e9e098881ap-80},
};

/// √x·exp(-x)·i0(x) = limit + r·P(r - 1/16), where r = 1 / x, to a weighted error of
///   9.5e-09 on [-0.0625, 0.0625] in float32
///   2.5e-17 on [-0.0625, 0.0625] in float64
inline constexpr Coefficients i0_tail{
    {0x1.a7ead8p-5, 0x1.08eb32p-5, 0x1.49d18ep-5, 0x1.58bfd6p-4, 0x1.8211e4p-2},
    {0x1.a7eab7f09aa14p-5, 0x1.08eb1caf90dc5p-5, 0x1.4bf56063dbb08p-5, 0x1.4f84708a26611p-4, 0x1.f6665e43fcde9p-3,
     0x1.1059b1326b1dbp+0, 0x1.b2cccae80fa7ap+2, 0x1.e1b3f86db13dep+5, 0x1.035a8d59d8fd8p+9, -0x1.477f77cc35856p+3,
     -0x1.d6868e1f19011p+16, -0x1.be498edf1802fp+20, 0x1.96796bdbd2cf3p+22, 0x1.94b99deb37235p+28,
     0x1.578a92ee89effp+29, -0x1.054e308d3f2f0p+36, -0x1.8895fa30a785ep+37, 0x1.fda844942c53fp+42,
     0x1.4574b1396d699p+44, -0x1.45936fe9bb396p+49, -0x1.ba6b5f21a36f7p+49, 0x1.8a66ab8a89bc3p+54},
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

inline constexpr Coefficients lgamma_slope{
    {0x1.b0ee60p-2, 0x1.c824f4p-28},
    {0x1.b0ee6072093cep-2, 0x1.6cb90701fbfabp-58},
};

inline constexpr Coefficients stirling_offset{
    {0x1.acfe3ap-2, -0x1.e6d052p-27},
    {0x1.acfe390c97d69p-2, 0x1.3494bc9001442p-56},
};

inline constexpr Coefficients digamma_slope{
    {0x1.e6f0ccp-1, -0x1.1e327ap-27},
    {0x1.e6f0cbb873616p-1, 0x1.8f70c7a125e6ap-55},
};

inline constexpr Coefficients digamma_root_gap{
    {0x1.3a4f3ap-5, -0x1.5af8fep-30},
    {0x1.3a4f395283812p-5, 0x1.e563779a1f5b1p-60},
};

inline constexpr Coefficients i0_limit{
    {0x1.988454p-2, -0x1.857936p-27},
    {0x1.9884533d43651p-2, -0x1.cbc0d30ebfd15p-56},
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
