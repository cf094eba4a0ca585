#include "emit/dialect.h"

// Header-free C for GCC and Clang. Instructions with no portable name are inline assembly, which both compilers read
// alike in every version. Besides the IR's ops, these signatures are optional:
//   load_words.N, store_words.N   the first {2} bytes at {1} of an N-byte vector; {2} is a multiple of 4
//   load_halves.N                 the same, where {2} is a multiple of 2
//   load_bytes.N, store_bytes.N   the same, for any {2}
//   min_bound.T, max_bound.T      where {2} is a constant other than zero and NaN, so that one comparison decides
//   fma_onto.T                    where {3} is a running sum, whose register should take the result
//   any.N                         for a vector of bool that takes N bytes
//   gather.T.N                    N lanes of element size T from {1}, at the int32 indices {2}, where the mask {3} is
//   on prefetch                      element {1} of memory number {0} stream.N, stream_fence        a store to {1} that
//   bypasses the caches, and what must follow such stores
namespace isobit::emit {
namespace {

constexpr std::string_view prelude =
    R"(typedef signed char i8; typedef short i16; typedef int i32; typedef __INT64_TYPE__ i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef __UINT64_TYPE__ u64;
typedef float f32; typedef double f64;
#define bool _Bool
#define PUN(From, To, x) ((union { From from; To to; }){x}.to)
#define bits_of_f32(x) PUN(f32, u32, x)
#define bits_of_f64(x) PUN(f64, u64, x)
#define f32_of_bits(x) PUN(u32, f32, x)
#define f64_of_bits(x) PUN(u64, f64, x)
#define TIMES2(x) x, x
#define TIMES4(x) TIMES2(x), TIMES2(x)
#define TIMES8(x) TIMES4(x), TIMES4(x)
#define TIMES16(x) TIMES8(x), TIMES8(x)
#define TIMES32(x) TIMES16(x), TIMES16(x)
#define TIMES64(x) TIMES32(x), TIMES32(x)
#ifdef __clang__
#define SHUFFLE(Picks, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(Picks, a, b, ...) __builtin_shuffle(a, b, (Picks){__VA_ARGS__})
#endif
)";

// clang-format off
constexpr auto scalars = std::to_array<Spelling>({
  {"fma.f32", "{0} = __builtin_fmaf({1}, {2}, {3});"},
  {"fma.f64", "{0} = __builtin_fma({1}, {2}, {3});"},
  {"sqrt.f32", "{0} = __builtin_sqrtf({1});"},
  {"sqrt.f64", "{0} = __builtin_sqrt({1});"},
  {"abs.f32", "{0} = __builtin_fabsf({1});"},
  {"abs.f64", "{0} = __builtin_fabs({1});"},
  // A branch keeps the test out of a chain of updates. The asm keeps a compiler from taking one NaN for another.
  {"canonical.f32", R"({0} = {1}; if (__builtin_expect({0} != {0}, 0)) {{ u32 t = 0x7fc00000; __asm__ volatile("" : "+r"(t)); {0} = f32_of_bits(t); }})"},
  {"canonical.f64", R"({0} = {1}; if (__builtin_expect({0} != {0}, 0)) {{ u64 t = 0x7ff8ull << 48; __asm__ volatile("" : "+r"(t)); {0} = f64_of_bits(t); }})"},
  {"increase", "m{0}[{1}] += {2};"},
  {"prefetch", "__builtin_prefetch(m{0} + {1}, 0, 2);"},
});

constexpr std::string_view fma_ps = R"({0} = {1}; __asm__("vfmadd213ps %2, %1, %0" : "+v"({0}) : "v"({2}), "v"({3}));)";
constexpr std::string_view fma_pd = R"({0} = {1}; __asm__("vfmadd213pd %2, %1, %0" : "+v"({0}) : "v"({2}), "v"({3}));)";
constexpr std::string_view onto_ps = R"({0} = {3}; __asm__("vfmadd231ps %2, %1, %0" : "+v"({0}) : "v"({1}), "v"({2}));)";
constexpr std::string_view onto_pd = R"({0} = {3}; __asm__("vfmadd231pd %2, %1, %0" : "+v"({0}) : "v"({1}), "v"({2}));)";
constexpr std::string_view sqrt_ps = R"(__asm__("vsqrtps %1, %0" : "=v"({0}) : "v"({1}));)";
constexpr std::string_view sqrt_pd = R"(__asm__("vsqrtpd %1, %0" : "=v"({0}) : "v"({1}));)";
constexpr std::string_view min_ps = R"(__asm__("vminps %1, %2, %0" : "=v"({0}) : "v"({1}), "v"({2}));)";
constexpr std::string_view min_pd = R"(__asm__("vminpd %1, %2, %0" : "=v"({0}) : "v"({1}), "v"({2}));)";
constexpr std::string_view max_ps = R"(__asm__("vmaxps %1, %2, %0" : "=v"({0}) : "v"({1}), "v"({2}));)";
constexpr std::string_view max_pd = R"(__asm__("vmaxpd %1, %2, %0" : "=v"({0}) : "v"({1}), "v"({2}));)";
// On a tie or a NaN, those give one fixed operand. With both orders, one result is the NaN, and zeros differ in sign.
constexpr std::string_view least_ps = R"({{ f32x8 t; __asm__("vminps %2, %3, %0; vminps %3, %2, %1; vorps %1, %0, %0" : "=&v"({0}), "=v"(t) : "v"({1}), "v"({2})); }})";
constexpr std::string_view least_pd = R"({{ f64x4 t; __asm__("vminpd %2, %3, %0; vminpd %3, %2, %1; vorpd %1, %0, %0" : "=&v"({0}), "=v"(t) : "v"({1}), "v"({2})); }})";
constexpr std::string_view greatest_ps = R"({{ f32x8 t; __asm__("vmaxps %2, %3, %0; vmaxps %3, %2, %1; vandps %1, %0, %0; vcmpunordps %2, %3, %1; vorps %1, %0, %0" : "=&x"({0}), "=&x"(t) : "x"({1}), "x"({2})); }})";
constexpr std::string_view greatest_pd = R"({{ f64x4 t; __asm__("vmaxpd %2, %3, %0; vmaxpd %3, %2, %1; vandpd %1, %0, %0; vcmpunordpd %2, %3, %1; vorpd %1, %0, %0" : "=&x"({0}), "=&x"(t) : "x"({1}), "x"({2})); }})";
constexpr std::string_view min_sd = R"(__asm__("vpminsd %2, %1, %0" : "=v"({0}) : "v"({1}), "v"({2}));)";
constexpr std::string_view max_sd = R"(__asm__("vpmaxsd %2, %1, %0" : "=v"({0}) : "v"({1}), "v"({2}));)";
constexpr std::string_view widen_ph = R"(__asm__("vcvtph2ps %1, %0" : "=v"({0}) : "v"({1}));)";
constexpr std::string_view narrow_ph = R"(__asm__("vcvtps2ph $0, %1, %0" : "=v"({0}) : "v"({1}));)";
// gcc 12 would widen each half of the vector by itself.
constexpr std::string_view widen_uw = R"(__asm__("vpmovzxwd %1, %0" : "=v"({0}) : "v"({1}));)";
constexpr std::string_view widen_sd = R"(__asm__("vpmovsxdq %1, %0" : "=v"({0}) : "v"({1}));)";
constexpr std::string_view mul_halves = R"(__asm__("vpmuludq %2, %1, %0" : "=v"({0}) : "v"({1}), "v"({2}));)";
constexpr std::string_view any_bit = R"(__asm__("vptest %1, %1" : "=@ccnz"({0}) : "x"({1}));)";
constexpr std::string_view stream = R"(__asm__ volatile("vmovntps %1, %0" : "=m"(*{1}) : "v"({0}));)";

// Unless it is volatile, GCC moves a gather past stores, whatever it clobbers.
constexpr std::string_view gather_ps = R"(__asm__ volatile("vgatherdps %1, (%2, %3, 4), %0" : "+&x"({0}), "+&x"({3}) : "r"({1}), "x"({2}) : "memory");)";
constexpr std::string_view gather_pd = R"(__asm__ volatile("vgatherdpd %1, (%2, %3, 8), %0" : "+&x"({0}), "+&x"({3}) : "r"({1}), "x"({2}) : "memory");)";

constexpr auto avx2 = std::to_array<Spelling>({
  {"gather.4.4", gather_ps}, {"gather.4.8", gather_ps}, {"gather.8.4", gather_pd},
  {"fma.f32x4", fma_ps}, {"fma.f32x8", fma_ps}, {"fma.f64x2", fma_pd}, {"fma.f64x4", fma_pd},
  {"fma_onto.f32x4", onto_ps}, {"fma_onto.f32x8", onto_ps}, {"fma_onto.f64x2", onto_pd}, {"fma_onto.f64x4", onto_pd},
  {"sqrt.f32x4", sqrt_ps}, {"sqrt.f32x8", sqrt_ps}, {"sqrt.f64x2", sqrt_pd}, {"sqrt.f64x4", sqrt_pd},
  {"min_bound.f32x8", min_ps}, {"min_bound.f64x4", min_pd}, {"max_bound.f32x8", max_ps}, {"max_bound.f64x4", max_pd},
  {"min.f32x8", least_ps}, {"min.f64x4", least_pd}, {"max.f32x8", greatest_ps}, {"max.f64x4", greatest_pd},
  {"min.i32x8", min_sd}, {"max.i32x8", max_sd},
  {"convert.f32x8.f16x8", widen_ph}, {"convert.f16x8.f32x8", narrow_ph},
  {"convert.u32x8.u16x8", widen_uw}, {"convert.i64x4.i32x4", widen_sd},
  {"mul_halves.u64x2", mul_halves}, {"mul_halves.u64x4", mul_halves}, {"any.16", any_bit}, {"any.32", any_bit},
  {"stream.16", stream}, {"stream.32", stream}, {"stream_fence", R"(__asm__ volatile("sfence" ::: "memory");)"},
  {"load_words.32", R"(typedef i32 W __attribute__((vector_size(32))); __asm__("vmaskmovps %1, %2, %0" : "=x"({0}) : "m"(*{1}), "x"((W){{0, 4, 8, 12, 16, 20, 24, 28}} < (i32){2}));)"},
  {"load_halves.16", R"(typedef i32 W __attribute__((vector_size(16))); typedef u16 H __attribute__((vector_size(16))); H t; __asm__("vmaskmovps %1, %2, %0" : "=x"(t) : "m"(*{1}), "x"((W){{3, 7, 11, 15}} < (i32){2})); {0} = (__typeof__({0}))(t | ((H)((H){{2, 4, 6, 8, 10, 12, 14, 16}} == (u16){2}) & ((u16*){1})[{2} / 2 - 1]));)"},
  {"store_words.32", R"(typedef i32 W __attribute__((vector_size(32))); __asm__("vmaskmovps %1, %2, %0" : "+m"(*{1}) : "x"({0}), "x"((W){{0, 4, 8, 12, 16, 20, 24, 28}} < (i32){2}));)"},
});

constexpr std::string_view load_bytes = R"(__asm__("vmovdqu8 %1, %0%{{%2%}}%{{z%}}" : "=v"({0}) : "m"(*{1}), "Yk"((1ull << {2}) - 1));)";
constexpr std::string_view store_bytes = R"(__asm__("vmovdqu8 %1, %0%{{%2%}}" : "+m"(*{1}) : "v"({0}), "Yk"((1ull << {2}) - 1));)";

// A nibble for each class of number: NaNs take the first operand, and all others keep their bits.
constexpr std::string_view canonical_ps = R"({0} = (f32x16){{TIMES16(f32_of_bits(0x7fc00000))}}; __asm__("vfixupimmps $0, %2, %1, %0" : "+v"({0}) : "v"({1}), "v"((f32x16){{TIMES16(f32_of_bits(0x11111100))}}));)";
constexpr std::string_view canonical_pd = R"({0} = (f64x8){{TIMES8(f64_of_bits(0x7ff8ull << 48))}}; __asm__("vfixupimmpd $0, %2, %1, %0" : "+v"({0}) : "v"({1}), "v"((f64x8){{TIMES8(f64_of_bits(0x11111100))}}));)";

constexpr auto avx512 = std::to_array<Spelling>({
  {"canonical.f32x16", canonical_ps}, {"canonical.f64x8", canonical_pd},
  {"min_bound.f32x16", min_ps}, {"min_bound.f64x8", min_pd}, {"max_bound.f32x16", max_ps}, {"max_bound.f64x8", max_pd},
  {"fma.f32x16", fma_ps}, {"fma.f64x8", fma_pd}, {"sqrt.f32x16", sqrt_ps}, {"sqrt.f64x8", sqrt_pd},
  {"fma_onto.f32x16", onto_ps}, {"fma_onto.f64x8", onto_pd}, {"min.i32x16", min_sd}, {"max.i32x16", max_sd},
  {"convert.f32x16.f16x16", widen_ph}, {"convert.f16x16.f32x16", narrow_ph},
  {"mul_halves.u64x8", mul_halves},
  {"gather.4.16", R"({{ u16 k; __asm__ volatile("vpmovd2m %4, %1; vgatherdps (%2, %3, 4), %0%{{%1%}}" : "+&v"({0}), "=&Yk"(k) : "r"({1}), "v"({2}), "v"({3}) : "memory"); }})"},
  {"gather.8.8", R"({{ u8 k; __asm__ volatile("vpmovq2m %4, %1; vgatherdpd (%2, %3, 8), %0%{{%1%}}" : "+&v"({0}), "=&Yk"(k) : "r"({1}), "v"({2}), "v"({3}) : "memory"); }})"},
  {"any.64", R"({{ u64 k; __asm__("vptestmb %2, %2, %1; kortestq %1, %1" : "=@ccnz"({0}), "=k"(k) : "v"({1})); }})"},
  {"stream.64", stream},
  {"load_bytes.16", load_bytes}, {"load_bytes.32", load_bytes}, {"load_bytes.64", load_bytes},
  {"store_bytes.16", store_bytes}, {"store_bytes.32", store_bytes}, {"store_bytes.64", store_bytes},
});

constexpr auto neon = std::to_array<Spelling>({
  {"fma.f32x2", R"({0} = {3}; __asm__("fmla %0.2s, %1.2s, %2.2s" : "+w"({0}) : "w"({1}), "w"({2}));)"},
  {"fma.f32x4", R"({0} = {3}; __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"({0}) : "w"({1}), "w"({2}));)"},
  {"fma.f64x2", R"({0} = {3}; __asm__("fmla %0.2d, %1.2d, %2.2d" : "+w"({0}) : "w"({1}), "w"({2}));)"},
  {"sqrt.f32x4", R"(__asm__("fsqrt %0.4s, %1.4s" : "=w"({0}) : "w"({1}));)"},
  {"sqrt.f64x2", R"(__asm__("fsqrt %0.2d, %1.2d" : "=w"({0}) : "w"({1}));)"},
  {"min.f32x4", R"(__asm__("fmin %0.4s, %1.4s, %2.4s" : "=w"({0}) : "w"({1}), "w"({2}));)"},
  {"max.f32x4", R"(__asm__("fmax %0.4s, %1.4s, %2.4s" : "=w"({0}) : "w"({1}), "w"({2}));)"},
  {"any.16", R"({{ u32 top; __asm__("umaxv %s0, %1.4s" : "=w"(top) : "w"({1})); {0} = top != 0; }})"},
  {"convert.f32x4.f16x4", R"(__asm__("fcvtl %0.4s, %1.4h" : "=w"({0}) : "w"({1}));)"},
  {"convert.f16x4.f32x4", R"(__asm__("fcvtn %0.4h, %1.4s" : "=w"({0}) : "w"({1}));)"},
});
// clang-format on

constexpr Dialect c_with(int register_bytes, std::span<const Spelling> best = {}, std::span<const Spelling> next = {}) {
  return {.prelude = prelude,
          .entry =
              "void {name}(void* const* buffers, const u64* arguments, i64 group, char* dynamic_memory) {{\n  "
              "{parameters};",
          .buffer_parameter = "{type}* const m{memory} = buffers[{slot}]",
          .argument_parameter = "const u64 a{slot} = arguments[{slot}]",
          .parameter_separator = ";\n  ",
          .group_id = "group",
          .thread_id = "0",
          .register_bytes = register_bytes,
          .spellings = {best, next, scalars}};
}

}  // namespace

const Dialect plain_c = c_with(16);
const Dialect avx2_c = c_with(32, avx2);
const Dialect avx512_c = c_with(64, avx512, avx2);
const Dialect neon_c = c_with(16, neon);

}  // namespace isobit::emit
