#include "emit/dialect.h"

namespace isobit::emit {
namespace {

constexpr std::string_view prelude = R"(#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef float f32; typedef uint2 u32x2; typedef uint4 u32x4;
#define make_u32x2 (uint2)
#define make_u32x4 (uint4)
#define bits_of_f32 as_uint
#define bits_of_f64 as_ulong
#define f32_of_bits as_float
#define f64_of_bits as_double
)";

constexpr auto spellings = std::to_array<Spelling>({
    {"fma.f32", "{0} = fma({1}, {2}, {3});"},
    {"fma.f64", "{0} = fma({1}, {2}, {3});"},
    {"sqrt.f32", "{0} = sqrt({1});"},
    {"sqrt.f64", "{0} = sqrt({1});"},
    {"abs.f32", "{0} = fabs({1});"},
    {"abs.f64", "{0} = fabs({1});"},
    {"increase", "atomic_add(m{0} + {1}, {2});"},
    {"convert.f32.f16", "{{ const u16 h = {1}; {0} = vload_half(0, (const half*)&h); }}"},
    {"convert.f16.f32", "vstore_half_rte({1}, 0, (half*)&{0});"},
});

}  // namespace

const Dialect opencl{.prelude = prelude,
                     .entry = "__kernel void {name}({parameters}) {{",
                     .buffer_parameter = "__global {type}* m{memory}",
                     .argument_parameter = "u64 a{slot}",
                     .shared = "__local ",
                     .to_global = "__global ",
                     .to_shared = "__local ",
                     .group_id = "get_group_id(0)",
                     .thread_id = "get_local_id(0)",
                     .barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
                     .names_lanes = true,
                     .spellings = {spellings}};

}  // namespace isobit::emit
