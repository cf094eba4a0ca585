#include "base/platform.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <new>
#include <thread>

#include "base/check.h"

namespace isobit::platform {
namespace {

constexpr int64_t huge_page = 2 << 20;
constexpr std::align_val_t vector_alignment{64};

std::string describe(int error) { return std::generic_category().message(error); }

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

int allowed_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

int64_t memory_capacity() {
  int64_t capacity = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  for (const char* file : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (int64_t limit = 0; std::ifstream(file) >> limit) capacity = std::min(capacity, limit);
  }
  return capacity;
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
  madvise(start, size, MADV_HUGEPAGE);
  return start;
}

void release(void* memory, std::size_t bytes) {
  if (bytes < huge_page) {
    ::operator delete(memory, vector_alignment);
  } else {
    munmap(memory, round_up(static_cast<int64_t>(bytes), huge_page));
  }
}

DefaultFloatMode::DefaultFloatMode() {
  std::fegetenv(&outer_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatMode::~DefaultFloatMode() { std::fesetenv(&outer_); }

Library::Library(const std::vector<std::string>& candidates) {
  std::string reason;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (reason.empty()) reason = dlerror();
  }
  throw DeviceError(reason);
}

Library::Symbol Library::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  require<DeviceError>(address != nullptr, "the library has no {}; it may be too old", name);
  return {address};
}

std::filesystem::path own_folder() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&own_folder), &info) == 0) return {};
  return std::filesystem::path(info.dli_fname).parent_path();
}

ProcessResult run(const std::vector<std::string>& command) {
  std::array<int, 2> pipe{};
  if (pipe2(pipe.data(), O_CLOEXEC) != 0) fail<DeviceError>("cannot run {}: {}", command[0], describe(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, pipe[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, pipe[1], STDERR_FILENO);
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(pipe[1]);

  std::string output;
  std::array<char, 4096> chunk{};
  for (ssize_t count = 0; (count = read(pipe[0], chunk.data(), chunk.size())) != 0;) {
    if (count > 0) output.append(chunk.data(), count);
    if (count < 0 && errno != EINTR) break;
  }
  close(pipe[0]);
  if (error != 0) fail<DeviceError>("cannot run {}: {}", command[0], describe(error));
  // A host that ignores SIGCHLD leaves no status; a failure then shows as a missing output.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {.succeeded = status == 0, .output = output};
}

TemporaryFolder::TemporaryFolder() {
  const std::string parent = environment("TMPDIR").value_or("/tmp");
  std::string pattern = parent + "/isobit-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    const std::error_code cause(errno, std::generic_category());
    throw FileError(fmt::format("cannot make a folder in {}: {}; set TMPDIR", parent, cause.message()), cause);
  }
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

bool make_private_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  mkdir(path.c_str(), S_IRWXU);
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void around_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

}  // namespace isobit::platform
