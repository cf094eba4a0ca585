#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __APPLE__
#include <crt_externs.h>
#endif

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "base/check.h"
#include "base/interrupts.h"
#include "base/platform.h"

namespace isobit::platform {
namespace {

#ifdef __APPLE__
char** whole_environment() { return *_NSGetEnviron(); }

bool open_private_pipe(std::array<int, 2>& ends) {
  return pipe(ends.data()) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0;
}
#else
char** whole_environment() { return environ; }
bool open_private_pipe(std::array<int, 2>& ends) { return pipe2(ends.data(), O_CLOEXEC) == 0; }
#endif

std::vector<std::string> environment_with(const std::filesystem::path& temporary) {
  constexpr std::string_view name = "TMPDIR=";
  std::vector<std::string> settings;
  if (!temporary.empty()) settings.push_back(std::string(name) + temporary.string());
  for (char* const* setting = whole_environment(); setting != nullptr && *setting != nullptr; ++setting) {
    if (temporary.empty() || !std::string_view(*setting).starts_with(name)) settings.emplace_back(*setting);
  }
  return settings;
}

std::vector<char*> c_strings(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](const auto& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

/// A program in a process group of its own: a Ctrl-C at the terminal misses it, and its helpers can be killed with it.
class ChildProcess : Immovable {
 public:
  ChildProcess(const std::vector<std::string>& command, const std::vector<std::string>& settings) {
    const auto refuse = [&](int error) {
      fail<DeviceError>("cannot run {}: {}", command[0], std::generic_category().message(error));
    };
    const std::vector<char*> arguments = c_strings(command);
    const std::vector<char*> variables = c_strings(settings);
    std::array<int, 2> pipe{};
    if (!open_private_pipe(pipe)) refuse(errno);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pipe[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, pipe[1], STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const int error = posix_spawnp(&id_, arguments[0], &actions, &attributes, arguments.data(), variables.data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    close(pipe[1]);
    output_ = pipe[0];
    if (error == 0) return;
    close(output_);
    refuse(error);
  }

  ~ChildProcess() {
    close(output_);
    if (has_ended_) return;
    kill(-id_, SIGKILL);
    wait();
  }

  std::string read_all() const {
    constexpr int milliseconds_between_checks = 20;
    std::string output;
    std::array<char, 4096> chunk{};
    for (pollfd awaited{output_, POLLIN, 0};;) {
      const int ready = poll(&awaited, 1, milliseconds_between_checks);
      interrupts::check();
      if (ready <= 0) continue;
      const ssize_t count = read(output_, chunk.data(), chunk.size());
      if (count > 0) output.append(chunk.data(), count);
      if (count == 0 || (count < 0 && errno != EINTR)) return output;
    }
  }

  /// If the application ignores SIGCHLD, there is no status. A failure then shows as a missing output file.
  int wait() {
    int status = 0;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    has_ended_ = true;
    return status;
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
  bool has_ended_ = false;
};

std::atomic<void (*)()> sigint_listener = nullptr;
std::atomic<void (*)(int)> sigint_handler = nullptr;

void relay_sigint(int number) {
  sigint_listener.load()();
  sigint_handler.load()(number);
}

}  // namespace

ProcessResult run(const std::vector<std::string>& command, const std::filesystem::path& temporary) {
  ChildProcess child(command, environment_with(temporary));
  std::string output = child.read_all();
  const int status = child.wait();
  if (WIFSIGNALED(status)) output += fmt::format("it was killed by signal {}", WTERMSIG(status));
  return {.succeeded = status == 0, .output = std::move(output)};
}

void overhear_sigint(void (*notify)()) {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  if ((action.sa_flags & SA_SIGINFO) != 0 || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
  // Only the first handler is wrapped. A later one may itself call the relay, and the two would loop for ever.
  if (sigint_handler == nullptr) sigint_handler = action.sa_handler;
  if (action.sa_handler != sigint_handler) return;
  sigint_listener = notify;
  action.sa_handler = relay_sigint;
  sigaction(SIGINT, &action, nullptr);
}

}  // namespace isobit::platform
