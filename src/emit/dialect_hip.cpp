#include "emit/dialect.h"

// HIP with no header and no device library: everything is one of Clang's built-ins.
namespace isobit::emit {
namespace {

constexpr std::string_view prelude = R"(#pragma clang fp contract(off)
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;
typedef u32 u32x2 __attribute__((vector_size(8))); typedef u32 u32x4 __attribute__((vector_size(16)));
typedef f32 f32x4 __attribute__((vector_size(16))); typedef f32 f32x16 __attribute__((vector_size(64)));
typedef f64 f64x4 __attribute__((vector_size(32)));
#define make_u32x2(...) u32x2{__VA_ARGS__}
#define make_u32x4(...) u32x4{__VA_ARGS__}
#define bits_of_f32(x) __builtin_bit_cast(u32, x)
#define bits_of_f64(x) __builtin_bit_cast(u64, x)
#define f32_of_bits(x) __builtin_bit_cast(f32, x)
#define f64_of_bits(x) __builtin_bit_cast(f64, x)
#define LANE __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0))
#define EXCHANGE32(x, mask) (u32)__builtin_amdgcn_ds_bpermute((LANE ^ mask) * 4, (i32)(x))
#define EXCHANGE64(x, mask) ((u64)EXCHANGE32((x) >> 32, mask) << 32 | EXCHANGE32(x, mask))
#define FENCE(order) __builtin_amdgcn_fence(order, "workgroup")
#define BARRIER() FENCE(__ATOMIC_RELEASE); __builtin_amdgcn_s_barrier(); FENCE(__ATOMIC_ACQUIRE)
)";

constexpr std::string_view exchange64 = "{0} = EXCHANGE64({1}, {2});";

// clang-format off
constexpr auto spellings = std::to_array<Spelling>({
  {"fma.f32", "{0} = __builtin_fmaf({1}, {2}, {3});"},
  {"fma.f64", "{0} = __builtin_fma({1}, {2}, {3});"},
  {"sqrt.f32", "{0} = __builtin_sqrtf({1});"},
  {"sqrt.f64", "{0} = __builtin_sqrt({1});"},
  {"abs.f32", "{0} = __builtin_fabsf({1});"},
  {"abs.f64", "{0} = __builtin_fabs({1});"},
  {"convert.f32.f16", "{0} = (f32)__builtin_bit_cast(_Float16, {1});"},
  // Whatever its options, the compiler would merge this rounding with that of a product before it, in v_fma_mixlo_f16.
  {"convert.f16.f32", R"({{ f32 t = {1}; asm("" : "+v"(t)); {0} = __builtin_bit_cast(u16, (_Float16)t); }})"},
  {"increase", "__hip_atomic_fetch_add(m{0} + {1}, {2}, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);"},
  {"exchange.f32", "{0} = f32_of_bits(EXCHANGE32(bits_of_f32({1}), {2}));"},
  {"exchange.f64", "{0} = f64_of_bits(EXCHANGE64(bits_of_f64({1}), {2}));"},
  {"exchange", "{0} = EXCHANGE32({1}, {2});"}, {"exchange.i64", exchange64}, {"exchange.u64", exchange64},
  {"mfma.f32.32x32x2", "{{ f32x16 d = {{{c}}}; d = __builtin_amdgcn_mfma_f32_32x32x2f32({a}, {b}, d, 0, 0, 0); {results} }}"},
  {"mfma.f32.16x16x4", "{{ f32x4 d = {{{c}}}; d = __builtin_amdgcn_mfma_f32_16x16x4f32({a}, {b}, d, 0, 0, 0); {results} }}"},
  {"mfma.f64.16x16x4", "{{ f64x4 d = {{{c}}}; d = __builtin_amdgcn_mfma_f64_16x16x4f64({a}, {b}, d, 0, 0, 0); {results} }}"},
});
// clang-format on

}  // namespace

const Dialect hip{.prelude = prelude,
                  .entry =
                      "extern \"C\" __attribute__((global, amdgpu_flat_work_group_size(1, {group_size}))) "
                      "void {name}({parameters}) {{",
                  .first_parameters = "u64 first_group",
                  .buffer_parameter = "{type}* m{memory}",
                  .argument_parameter = "u64 a{slot}",
                  .shared = "__attribute__((shared)) ",
                  .group_id = "first_group + __builtin_amdgcn_workgroup_id_x()",
                  .thread_id = "__builtin_amdgcn_workitem_id_x()",
                  .barrier = "BARRIER();",
                  .spellings = {spellings}};

}  // namespace isobit::emit
