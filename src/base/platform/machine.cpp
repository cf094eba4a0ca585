#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/platform.h"
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <memory>
#include <new>
#include <thread>

#include "base/check.h"

namespace isobit::platform {
namespace {

constexpr int64_t huge_page = 2 << 20;
constexpr std::align_val_t vector_alignment{64};

struct StackRange {
  int64_t lowest = 0;
  int64_t bytes = 0;
};

// These differ between the two systems.
#ifdef __APPLE__
int cores_in_affinity() { return 0; }
void ask_for_huge_pages(void* /*start*/, std::size_t /*bytes*/) {}

StackRange own_stack() {
  const auto bytes = static_cast<int64_t>(pthread_get_stacksize_np(pthread_self()));
  return {std::bit_cast<int64_t>(pthread_get_stackaddr_np(pthread_self())) - bytes, bytes};
}
#else
int cores_in_affinity() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 0;
}

void ask_for_huge_pages(void* start, std::size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

StackRange own_stack() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  return {std::bit_cast<int64_t>(lowest), static_cast<int64_t>(bytes)};
}
#endif

}  // namespace

std::string describe_system() {
  utsname system{};
  uname(&system);
  return fmt::format("{} {} {}", system.sysname, system.release, system.machine);
}

int allowed_cores() {
  const int chosen = cores_in_affinity();
  const int cores = chosen > 0 ? chosen : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return std::min(cores, container_limits().cores);
}

int64_t memory_capacity() {
  return std::min(int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE), container_limits().bytes);
}

std::vector<Language> host_languages() {
  std::vector<Language> languages;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    languages.push_back(Language::c_avx512);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) languages.push_back(Language::c_avx2);
#elif defined(__aarch64__)
  languages.push_back(Language::c_neon);
#endif
  languages.push_back(Language::c);
  return languages;
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

bool start_thread(std::function<void()> work) {
  // The default on macOS is only 512 KiB.
  constexpr std::size_t stack_bytes = 8 << 20;
  using Function = std::function<void()>;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  const auto run_and_delete = [](void* given) -> void* {
    (*std::unique_ptr<Function>(static_cast<Function*>(given)))();
    return nullptr;
  };
  auto* const handed_over = new Function(std::move(work));
  pthread_t thread{};
  const bool has_started = pthread_create(&thread, &attributes, run_and_delete, handed_over) == 0;
  pthread_attr_destroy(&attributes);
  if (!has_started) delete handed_over;
  return has_started;
}

int64_t stack_left() {
  thread_local const StackRange stack = own_stack();
  const int64_t left = std::bit_cast<int64_t>(__builtin_frame_address(0)) - stack.lowest;
  return left >= 0 && left <= stack.bytes ? left : INT64_MAX;
}

void* allocate(std::size_t bytes) {
  if (bytes < huge_page) return ::operator new(bytes, vector_alignment, std::nothrow);
  // Huge pages need an aligned range, so map one too many and trim both ends.
  const int64_t size = round_up(static_cast<int64_t>(bytes), huge_page);
  void* mapped = mmap(nullptr, size + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<std::intptr_t>(mapped);
  const int64_t lead = round_up(address, huge_page) - address;
  char* start = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + size, huge_page - lead);
  ask_for_huge_pages(start, size);
  return start;
}

void release(void* memory, std::size_t bytes) {
  if (bytes < huge_page) {
    ::operator delete(memory, vector_alignment);
  } else {
    munmap(memory, round_up(static_cast<int64_t>(bytes), huge_page));
  }
}

#ifdef __x86_64__
// Saving and loading the x87's whole state would take a tenth of a small op's time, and only its rounding matters:
// the C library's conversions look there.
DefaultFloatMode::DefaultFloatMode() : outer_{_mm_getcsr(), std::fegetround()} {
  if (outer_.rounding != FE_TONEAREST) std::fesetround(FE_TONEAREST);
  if ((outer_.control & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK) _mm_setcsr(_MM_MASK_MASK);
}

DefaultFloatMode::~DefaultFloatMode() {
  if (outer_.rounding != FE_TONEAREST) std::fesetround(outer_.rounding);
  if (_mm_getcsr() != outer_.control) _mm_setcsr(outer_.control);
}
#else
DefaultFloatMode::DefaultFloatMode() {
  std::fegetenv(&outer_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatMode::~DefaultFloatMode() { std::fesetenv(&outer_); }
#endif

void around_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

}  // namespace isobit::platform
