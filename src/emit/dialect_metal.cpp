#include "emit/dialect.h"

namespace isobit::emit {
namespace {

// Turning fast math off leaves contraction on.
constexpr std::string_view prelude = R"(#include <metal_stdlib>
using namespace metal;
#pragma METAL fp contract(off)
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
typedef float f32; typedef uint2 u32x2; typedef uint4 u32x4;
#define make_u32x2 uint2
#define make_u32x4 uint4
#define bits_of_f32 as_type<u32>
#define f32_of_bits as_type<f32>
)";

constexpr std::string_view exchange_halves = "{0} = as_type<u64>(simd_shuffle_xor(as_type<u32x2>({1}), (u16){2}));";

// clang-format off
constexpr auto spellings = std::to_array<Spelling>({
  {"fma.f32", "{0} = fma({1}, {2}, {3});"},
  {"sqrt.f32", "{0} = precise::sqrt({1});"},
  {"abs.f32", "{0} = fabs({1});"},
  {"convert.f32.f16", "{0} = (f32)as_type<half>({1});"},
  {"convert.f16.f32", "{0} = as_type<u16>((half){1});"},
  {"increase", "atomic_fetch_add_explicit((threadgroup atomic_uint*)(m{0} + {1}), {2}, memory_order_relaxed);"},
  {"exchange", "{0} = simd_shuffle_xor({1}, (u16){2});"},
  {"exchange.i64", exchange_halves}, {"exchange.u64", exchange_halves},
});
// clang-format on

}  // namespace

// The last of the 31 buffer slots holds the number of the dispatch's first group, and then the arguments.
const Dialect metal{.prelude = prelude,
                    .entry = "kernel void {name}({parameters}) {{",
                    .first_parameters =
                        "u32 group [[threadgroup_position_in_grid]], "
                        "u32 member [[thread_position_in_threadgroup]], "
                        "constant u64* arguments [[buffer(30)]]",
                    .buffer_parameter = "device {type}* m{memory} [[buffer({slot})]]",
                    .argument = "arguments[1 + {}]",
                    .shared = "threadgroup ",
                    .to_global = "device ",
                    .to_shared = "threadgroup ",
                    .to_local = "thread ",
                    .group_id = "arguments[0] + group",
                    .thread_id = "member",
                    .barrier = "threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);",
                    .rarely = "{}",
                    .names_lanes = true,
                    .spellings = {spellings}};

}  // namespace isobit::emit
