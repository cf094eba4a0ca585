#include "emit/dialect.h"

namespace isobit::emit {
namespace {

constexpr std::string_view prelude =
    R"(typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64; typedef uint2 u32x2; typedef uint4 u32x4;
#define make_u32x2 make_uint2
#define make_u32x4 make_uint4
#define bits_of_f32 __float_as_uint
#define f32_of_bits __uint_as_float
#define bits_of_f64(x) (u64)__double_as_longlong(x)
#define f64_of_bits(x) __longlong_as_double((i64)(x))
#define SHARED(address) (u32)__cvta_generic_to_shared(address)
struct __attribute__((aligned(64))) TensorMap { u64 opaque[16]; };
)";

// clang-format off
constexpr auto common = std::to_array<Spelling>({
  // Their parts are the numbers of members, of each one's buffers, and of its arguments with its first group.
  {"member_types", "struct Buffers {{ void* of[{0}][{1}]; }};\nstruct Arguments {{ u64 of[{0}][{2}]; }};\n"},
  {"member_parameters", "const __attribute__((grid_constant)) Buffers buffers, const __attribute__((grid_constant)) Arguments arguments"},
  {"member_setup", "int member = 0; _Pragma(\"unroll\") for (int i = 1; i < {0}; ++i) member += blockIdx.x >= (u32)arguments.of[i][{2} - 1]; const u32 group = blockIdx.x - (u32)arguments.of[member][{2} - 1];"},
  {"fma.f32", "{0} = __fmaf_rn({1}, {2}, {3});"},
  {"fma.f64", "{0} = __fma_rn({1}, {2}, {3});"},
  {"sqrt.f32", "{0} = __fsqrt_rn({1});"},
  {"sqrt.f64", "{0} = __dsqrt_rn({1});"},
  {"abs.f32", "{0} = fabsf({1});"},
  {"abs.f64", "{0} = fabs({1});"},
  {"convert.f32.f16", R"(asm("cvt.f32.f16 %0, %1;" : "=f"({0}) : "h"({1}));)"},
  {"convert.f16.f32", R"(asm("cvt.rn.f16.f32 %0, %1;" : "=h"({0}) : "f"({1}));)"},
  {"prefetch", R"(asm volatile("prefetch.global.L1 [%0];" :: "l"(m{0} + {1}));)"},
  {"increase", "atomicAdd(m{0} + {1}, {2});"},
  {"exchange", "{0} = __shfl_xor_sync(0xffffffff, {1}, {2});"},
});

constexpr std::string_view mma_sync = R"(asm volatile("mma.sync.aligned.m{m}n{n}k{k}.row.col.f32.{type}.{type}.f32 {c_places}, {a_places}, {b_places}, {c_places};" : {outputs} : {inputs});)";
constexpr std::string_view mma_f64 = R"(asm volatile("mma.sync.aligned.m{m}n{n}k{k}.row.col.f64.f64.f64.f64 {c_places}, {a_places}, {b_places}, {c_places};" : {outputs} : {inputs});)";

constexpr auto since_sm80 = std::to_array<Spelling>({
  {"min.f32", R"(asm("min.NaN.f32 %0, %1, %2;" : "=f"({0}) : "f"({1}), "f"({2}));)"},
  {"max.f32", R"(asm("max.NaN.f32 %0, %1, %2;" : "=f"({0}) : "f"({1}), "f"({2}));)"},
  // These conversions give 0x7fff for every NaN, which is the greatest 16-bit integer.
  {"pair_f16.u32", R"(asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"({0}) : "f"({1}), "f"({2})); {0} = __vmins2({0}, 0x7e007e00);)"},
  {"pair_bf16.u32", R"(asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"({0}) : "f"({1}), "f"({2})); {0} = __vmins2({0}, 0x7fc07fc0);)"},
  {"number_pair_f16.u32", R"(asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"({0}) : "f"({1}), "f"({2}));)"},
  {"number_pair_bf16.u32", R"(asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"({0}) : "f"({1}), "f"({2}));)"},
  {"convert.bf16.f32", R"(asm("cvt.rn.bf16.f32 %0, %1;" : "=h"({0}) : "f"({1}));)"},

  {"copy_async", R"(asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" :: "r"(SHARED(m{0} + {1})), "l"(m{2} + {3}), "r"({4} ? 16 : 0) : "memory");)"},
  {"commit_copies", R"(asm volatile("cp.async.commit_group;" ::: "memory");)"},
  {"wait_copies", R"(asm volatile("cp.async.wait_group {0};" ::: "memory");)"},
  {"load_matrices.2", R"(u32x2 {0}; asm volatile("ldmatrix.sync.aligned.m8n8.x2{3}.shared.b16 {{%0, %1}}, [%2];" : "=r"({0}.x), "=r"({0}.y) : "r"(SHARED(m{1} + {2})) : "memory");)"},
  {"load_matrices.4", R"(u32x4 {0}; asm volatile("ldmatrix.sync.aligned.m8n8.x4{3}.shared.b16 {{%0, %1, %2, %3}}, [%4];" : "=r"({0}.x), "=r"({0}.y), "=r"({0}.z), "=r"({0}.w) : "r"(SHARED(m{1} + {2})) : "memory");)"},
  {"mma.ampere.f16", mma_sync}, {"mma.ampere.bf16", mma_sync}, {"mma.f64.8x8x4", mma_f64},
});

// A descriptor counts in 16 bytes. It holds the address, the distance between panels, that between eights of lines,
// and the kind of swizzle.
#define ISOBIT_DESCRIPTOR R"(const auto descriptor = [&](u32 panel, bool across) {{ u64 both; asm("mov.b64 %0, {{%1, 0x40000040}};" : "=l"(both) : "r"((SHARED(m{memory}) >> 4 & 0x3fff) + panel / (16 / (u32)sizeof *m{memory}) + (across ? (512 << 16) + {first_k} * 8 : (1 << 16) + {first_k} / 8))); return both; }};)"
constexpr std::string_view wgmma = "{{ " ISOBIT_DESCRIPTOR R"(
  asm volatile("wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{type}.{type} {c_places}, {places}, {adds}, 1, 1, {a_across}, {b_across};" : {outputs} : "l"(descriptor({a}, {a_across})), "l"(descriptor({b}, {b_across})) : "memory"); }})";
constexpr std::string_view wgmma_registers = "{{ " ISOBIT_DESCRIPTOR R"(
  asm volatile("wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{type}.{type} {c_places}, {a_places}, {b_place}, {adds}, 1, 1, {b_across};" : {outputs} : {a_inputs}, "l"(descriptor({b}, {b_across})) : "memory"); }})";
#undef ISOBIT_DESCRIPTOR

// A thread stores its word into another block's shared memory, where a barrier counts the bytes. That takes no fence,
// and no block can end before it has been stored to. The blocks set their barriers up and meet before their loads come
// back. The parts are of memory number {0}, its size {1}, the cluster's size {2} and the word {3}.
constexpr auto since_sm90 = std::to_array<Spelling>({
  {"share_setup", R"(__shared__ u64 arrivals{0}; const u32 counter{0} = __cvta_generic_to_shared(&arrivals{0});
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], 4 * {1};" :: "r"(counter{0}) : "memory");)"},
  {"cluster_arrive", R"(asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");)"},
  {"cluster_wait", R"(asm volatile("barrier.cluster.wait;" ::: "memory");)"},
  {"share", R"(if (threadIdx.x < {1}) asm volatile("{{ .reg .u32 slot, counter; mapa.shared::cluster.u32 slot, %0, %2; mapa.shared::cluster.u32 counter, %1, %2; st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [slot], %3, [counter]; }}" :: "r"(SHARED(m{0} + threadIdx.x / {2} * {2} + blockIdx.x % {2})), "r"(counter{0}), "r"(threadIdx.x % {2}), "r"({3}) : "memory");
  for (u32 done = 0; !done;) asm volatile("{{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }}" : "=r"(done) : "r"(counter{0}) : "memory");)"},

  {"fence_stores", R"(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)"},
  {"start_early", R"(asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");)"},
  {"warp_id.i32", "{0} = __shfl_sync(0xffffffff, threadIdx.x / 32, 0);"},
  {"uniform.i32", "{0} = __shfl_sync(0xffffffff, {1}, 0);"},
  {"tensor_map", "const __attribute__((grid_constant)) TensorMap t{}"},
  {"tensor_map_setup", R"(if (threadIdx.x == 0) asm volatile("prefetch.tensormap [%0];" :: "l"(&t{}) : "memory");)"},
  {"mbarrier_setup", R"(if (threadIdx.x < {1}) asm volatile("mbarrier.init.shared.b64 [%0], {2}; fence.proxy.async.shared::cta;" :: "r"(SHARED(m{0} + threadIdx.x)) : "memory");)"},
  {"arrive", R"(if ({2}) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(SHARED(m{0} + {1})) : "memory");)"},
  {"arrive_with_bytes", R"(if ({2}) asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], {3};" :: "r"(SHARED(m{0} + {1})) : "memory");)"},
  {"arrive_in", R"(if ({2}) asm volatile("{{ .reg .u32 far; mapa.shared::cluster.u32 far, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [far]; }}" :: "r"(SHARED(m{0} + {1})), "r"({3}) : "memory");)"},
  {"await", R"(asm volatile("{{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }}" :: "r"(SHARED(m{0} + {1})), "r"({2}) : "memory");)"},
  {"copy_box", R"(asm volatile("cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {places}], [%2];" :: "r"(SHARED({to})), "l"(&t{map}), "r"(SHARED({mbarrier})), {coordinates} : "memory");)"},
  {"multicast_box", R"(asm volatile("{{ .reg .b16 members; mov.b16 members, {members}; cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {places}], [%2], members; }}" :: "r"(SHARED({to})), "l"(&t{map}), "r"(SHARED({mbarrier})), {coordinates} : "memory");)"},
  {"mma.hopper.f16", mma_sync}, {"mma.hopper.bf16", mma_sync}, {"mma.f64.16x8x8", mma_f64},
  {"wgmma.f16", wgmma}, {"wgmma.bf16", wgmma},
  {"wgmma.registers.f16", wgmma_registers}, {"wgmma.registers.bf16", wgmma_registers},
  {"fence_mmas", R"(asm volatile("wgmma.fence.sync.aligned;" : {1} :: "memory");)"},
  {"commit_mmas", R"(asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");)"},
  {"wait_mmas", R"(asm volatile("wgmma.wait_group.sync.aligned {0};" : {1} :: "memory");)"},
});
// clang-format on

constexpr Dialect cuda_with(std::span<const Spelling> newer = {}, std::span<const Spelling> newest = {}) {
  return {
      .prelude = prelude,
      .entry =
          R"(extern "C" __global__ void __launch_bounds__({group_size}{resident}) {cluster}{name}({parameters}) {{)",
      .cluster = "__attribute__((cluster_dims({}, 1, 1))) ",
      .buffer_parameter = "{type}* m{memory}",
      .argument_parameter = "u64 a{slot}",
      .shared = "__shared__ ",
      .dynamic_memory = "extern __shared__ __attribute__((aligned(1024))) u8 dynamic_memory[];",
      .group_id = "blockIdx.x",
      .thread_id = "threadIdx.x",
      .barrier = "__syncthreads();",
      .names_lanes = true,
      .spellings = {newest, newer, common}};
}

}  // namespace

const Dialect cuda = cuda_with();
const Dialect cuda_sm80 = cuda_with(since_sm80);
const Dialect cuda_sm90 = cuda_with(since_sm80, since_sm90);

}  // namespace isobit::emit
