#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <sstream>

#include "base/background.h"
#include "base/check.h"
#include "base/interrupts.h"
#include "base/platform.h"

namespace isobit::platform {
namespace {

#ifdef __APPLE__
bool open_private_pipe(std::array<int, 2>& ends) {
  return pipe(ends.data()) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0;
}
#else
bool open_private_pipe(std::array<int, 2>& ends) { return pipe2(ends.data(), O_CLOEXEC) == 0; }
#endif

Environment environment_with(const std::filesystem::path& temporary) {
  Environment settings = copy_environment();
  if (temporary.empty()) return settings;
  constexpr std::string_view name = "TMPDIR=";
  std::erase_if(settings, [&](const std::string& setting) { return setting.starts_with(name); });
  settings.push_back(std::string(name) + temporary.string());
  return settings;
}

/// The C library's own search reads the process's environment, which background work must not. Returns an empty path if
/// there is no such program.
std::filesystem::path find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  std::istringstream folders(environment("PATH").value_or("/bin:/usr/bin"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path path = std::filesystem::path(folder.empty() ? "." : folder) / name;
    if (std::error_code unknown; is_regular_file(path, unknown) && access(path.c_str(), X_OK) == 0) return path;
  }
  return {};
}

std::vector<char*> c_strings(const std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](const auto& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

/// Starts a program in process group `group`, or in a new one if that is 0. Unless they are -1, it gets `input` as its
/// standard input, and `output` as its standard output and error. Returns an errno.
int spawn(pid_t& id, const std::vector<std::string>& command, const Environment& settings, pid_t group, int input,
          int output) {
  const std::filesystem::path program = find_program(command[0]);
  if (program.empty()) return ENOENT;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (input >= 0) posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  if (output >= 0) posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  if (output >= 0) posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  posix_spawnattr_setpgroup(&attributes, group);
  const int error =
      posix_spawn(&id, program.c_str(), &actions, &attributes, c_strings(command).data(), c_strings(settings).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/// If the application ignores SIGCHLD, there is no status. A failure then shows as a missing output file.
int wait_for_process(pid_t id) {
  int status = 0;
  while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

/// A process may end without a word while it has work in the background, as the workers of Python's multiprocessing do.
/// This shell notices that by the end of a pipe. It then stops a process group, and removes that group's folder.
class Janitor : Immovable {
 public:
  Janitor(pid_t group, const std::filesystem::path& folder) {
    constexpr const char* script =
        R"(exec >/dev/null 2>&1; trap '' TERM HUP; read _; kill 0; rm -rf "$0" || { sleep 1; rm -rf "$0"; }; kill -9 0)";
    std::array<int, 2> pipe{};
    if (!open_private_pipe(pipe)) return;
    if (spawn(id_, {"/bin/sh", "-c", script, folder}, copy_environment(), group, pipe[0], -1) != 0) id_ = 0;
    close(pipe[0]);
    lifeline_ = pipe[1];
  }

  ~Janitor() {
    if (id_ != 0 && kill(id_, SIGKILL) == 0) wait_for_process(id_);
    if (lifeline_ >= 0) close(lifeline_);
  }

 private:
  pid_t id_ = 0;
  int lifeline_ = -1;
};

/// A program in a process group of its own: a Ctrl-C at the terminal misses it, and its helpers can be killed with it.
class ChildProcess : Immovable {
 public:
  ChildProcess(const std::vector<std::string>& command, const Environment& settings) {
    const auto refuse = [&](int error) {
      fail<DeviceError>("cannot run {}: {}", command[0], std::generic_category().message(error));
    };
    std::array<int, 2> pipe{};
    if (!open_private_pipe(pipe)) refuse(errno);
    const int error = spawn(id_, command, settings, 0, -1, pipe[1]);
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

  pid_t group() const { return id_; }

  std::string read_all() const {
    constexpr int milliseconds_between_checks = 20;
    const BackgroundWork* const background = BackgroundWork::current();
    pollfd awaited{output_, POLLIN, 0};
    const auto sleep = [&] { return poll(&awaited, 1, milliseconds_between_checks); };
    std::string output;
    std::array<char, 4096> chunk{};
    for (;;) {
      const int ready = background != nullptr ? background->wait(sleep) : sleep();
      interrupts::check();
      if (ready <= 0) continue;
      const ssize_t count = read(output_, chunk.data(), chunk.size());
      if (count > 0) output.append(chunk.data(), count);
      if (count == 0 || (count < 0 && errno != EINTR)) return output;
    }
  }

  int wait() {
    has_ended_ = true;
    return wait_for_process(id_);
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
  std::optional<Janitor> janitor;
  if (BackgroundWork::current() != nullptr && !temporary.empty()) janitor.emplace(child.group(), temporary);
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
