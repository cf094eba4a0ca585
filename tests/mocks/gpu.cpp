#include "gpu.h"

#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>

#include "base/check.h"
#include "base/files.h"
#include "base/platform.h"
#include "compiler.h"
#include "fibres.h"

namespace mock {
namespace {

namespace platform = isobit::platform;

constexpr unsigned most_threads = 1024;
constexpr std::size_t stack_bytes = 1 << 20;

void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  asm volatile("msr fpcr, %0" : : "r"(std::uint64_t{1} << 24));
#endif
}

class Group {
 public:
  Group(const Dispatch& dispatch, const void* const* arguments)
      : dispatch_(dispatch), arguments_(arguments), thread_(*dispatch.kernel->thread) {
    current = this;
    thread_ = {0,
               0,
               dispatch.warp_size,
               meet_warp,
               [] { current->stop(Stop::at_barrier); },
               as_it_was,
               [](const char* why) { refuse(why); }};
  }

  void run(unsigned number) {
    thread_.group = number;
    if (!dispatch_.kernel->threads_meet) {
      for (thread_.index = dispatch_.group_size; thread_.index-- > 0;) dispatch_.kernel->run(arguments_);
      return;
    }
    // Only the pages that are touched take memory.
    static auto* const stacks = static_cast<std::byte*>(::operator new(most_threads * stack_bytes));
    for (unsigned index = 0; index < dispatch_.group_size; ++index)
      fibres_[index] = make_fibre(stacks + (index + 1) * stack_bytes - 64 * index, start);
    const auto warps = static_cast<int>(isobit::ceil_div(dispatch_.group_size, dispatch_.warp_size));
    for (Stop all = Stop::at_barrier; all != Stop::at_end;) {
      all = run_warp(warps - 1);
      for (int warp = warps - 2; warp >= 0; --warp) {
        if (run_warp(warp) != all) refuse("only some warps reach a barrier");
      }
    }
  }

 private:
  enum class Stop : std::uint8_t { at_exchange, at_barrier, at_end };

  static inline Group* current = nullptr;

  static void start() {
    current->dispatch_.kernel->run(current->arguments_);
    current->stop(Stop::at_end);
  }

  static const unsigned long long* meet_warp(unsigned long long offer) {
    Group& self = *current;
    self.offers_[self.thread_.index % self.thread_.warp_size] = offer;
    self.stop(Stop::at_exchange);
    return self.offered_.data();
  }

  /// Each buffer is copied when the launch first loads from it.
  static const void* as_it_was(const void* place) {
    const std::vector<std::span<std::byte>>& buffers = current->dispatch_.buffers;
    current->copies_.resize(buffers.size());
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const auto offset = reinterpret_cast<std::uintptr_t>(place) - reinterpret_cast<std::uintptr_t>(buffers[i].data());
      if (offset >= buffers[i].size()) continue;
      if (current->copies_[i].empty()) current->copies_[i].assign(buffers[i].begin(), buffers[i].end());
      return &current->copies_[i][offset];
    }
    return place;
  }

  void stop(Stop why) {
    stopped_ = why;
    mock_switch_fibre(&fibres_[thread_.index], scheduler_);
  }

  Stop run_warp(unsigned warp) {
    const unsigned first = warp * dispatch_.warp_size;
    const unsigned end = std::min(first + dispatch_.warp_size, dispatch_.group_size);
    for (;; offered_ = offers_) {
      offers_.fill(0xbad0bad0bad0bad0);
      for (unsigned index = first; index < end; ++index) {
        const Stop others = stopped_;
        thread_.index = index;
        mock_switch_fibre(&scheduler_, fibres_[index]);
        if (index > first && stopped_ != others) refuse("only some lanes reach an exchange or a barrier");
      }
      if (stopped_ != Stop::at_exchange) return stopped_;
    }
  }

  const Dispatch& dispatch_;
  const void* const* arguments_;
  MockThread& thread_;
  Fibre scheduler_ = nullptr;
  std::array<Fibre, most_threads> fibres_{};
  Stop stopped_ = Stop::at_end;
  std::array<unsigned long long, 64> offers_{};
  std::array<unsigned long long, 64> offered_{};
  std::vector<std::vector<std::byte>> copies_;
};

}  // namespace

std::unique_lock<std::recursive_mutex> lock() {
  static auto* const mutex = new std::recursive_mutex;
  return std::unique_lock(*mutex);
}

void refuse(const std::string& why) {
  std::fprintf(stderr, "mock GPU: %s\n", why.c_str());
  std::abort();
}

std::vector<Model> models_in(const char* variable) {
  std::vector<Model> models;
  for (const std::string& entry : split(platform::environment(variable).value_or(""), ',')) {
    const std::vector<std::string> parts = split(entry, ':');
    models.push_back({parts[0], parts.size() > 1 ? parts[1] : ""});
  }
  return models;
}

int driver_version() { return std::stoi(platform::environment("ISOBIT_MOCK_VERSION").value_or("1")); }

Memory::Memory(std::size_t size)
    : data_(static_cast<std::byte*>(platform::allocate(size)),
            [size](std::byte* data) { platform::release(data, size); }),
      size_(size) {
  std::memset(data_.get(), 0xcd, size);
}

const MockKernel* load(const std::string& binary, const std::string& name) try {
  // The loader knows libraries by path, so a path must never come twice.
  static int loaded = 0;
  const platform::TemporaryFolder folder;
  const std::string path = folder.path() / std::to_string(loaded++);
  isobit::write_file(path, {binary});
  return static_cast<const MockKernel*>(platform::Library({path})[(name + "_mock").c_str()].address);
} catch (const isobit::DeviceError&) {
  return nullptr;
}

void run(const Dispatch& dispatch, const void* const* arguments) {
  const platform::DefaultFloatMode restored_afterwards;
  if (dispatch.flushes) flush_subnormals();
  Group group(dispatch, arguments);
  for (std::uint64_t number = dispatch.groups; number-- > 0;) group.run(number);
}

double device_time() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count() + 1e4;
}

}  // namespace mock
