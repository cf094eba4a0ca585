#pragma once

#include <array>
#include <cfenv>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/immovable.h"
#include "base/integers.h"
#include "base/target.h"
#include "isobit/error.h"

// Everything that asks the operating system or the processor, for Linux and macOS.
namespace isobit::platform {

/// The variable's value, or nothing if it is unset or empty.
std::optional<std::string> environment(const char* name);

/// Names the operating system, its release and the processor's architecture.
std::string describe_system();

/// What a process's control groups allow it, which is how a container is limited.
struct ContainerLimits {
  /// The quota of processor time, rounded up.
  int cores = INT32_MAX;
  int64_t bytes = INT64_MAX;
};
/// Finds the tightest limits of this process's cgroups and their ancestors, in cgroup v1 or v2. Tests give a `root`.
ContainerLimits container_limits(const std::filesystem::path& root = "/");

/// The cores this process may run on, or the container's quota if that is lower.
int allowed_cores();
/// Physical memory, or the container's limit if that is lower.
int64_t memory_capacity();
/// The C dialects that this processor can run, best first.
std::vector<Language> host_languages();
/// Tells the core that the thread is spinning.
void relax();
/// Starts a detached thread with room for any kernel's stack. Returns whether the system allowed it.
bool start_thread(std::function<void()> work);
/// The bytes of stack that the caller has left, or INT64_MAX if it runs on a stack of its own, as a fibre does.
int64_t stack_left();

/// Allocates memory that is aligned for any vector, on huge pages if it is large. Returns null if there is none.
void* allocate(std::size_t bytes);
void release(void* memory, std::size_t bytes);

/// Maps some bytes of an open file for reading. Returns null and sets `errno` if the system refuses.
std::shared_ptr<const std::byte> map_file(std::FILE* file, int64_t offset, int64_t bytes);

/// While it lives, this thread rounds to nearest-even and keeps subnormals, whatever mode the caller has set.
class DefaultFloatMode : Immovable {
 public:
  DefaultFloatMode();
  ~DefaultFloatMode();

 private:
#ifdef __x86_64__
  struct Mode {
    unsigned control;
    int rounding;
  };
#else
  using Mode = std::fenv_t;
#endif
  Mode outer_{};
};

/// The file name of a shared library, by the system's own pattern, with a version such as "13.0" or with none.
std::string library_name(std::string_view stem, std::string_view version = {});

/// Whether a library of this name is in the process already, from whatever folder.
bool is_loaded(const std::string& name);

/// The folder of the binary that holds this code or data.
std::filesystem::path folder_of(const void* address);

/// Where Apple's systems keep the framework of this name.
std::string framework_path(std::string_view name);

struct MissingLibrary : DeviceError {
  using DeviceError::DeviceError;
};

/// A shared library that stays loaded until it is unloaded, or for the life of the process.
class Library {
 public:
  /// Loads the first candidate that loads. Throws MissingLibrary with the first one's reason if none does.
  explicit Library(const std::vector<std::string>& candidates);

  /// Converts to any function pointer, so that a declaration states the signature once.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };
  /// Also searches the libraries that it needs.
  Symbol operator[](const char* name) const;
  void unload() const;

 private:
  void* handle_ = nullptr;
};

struct ProcessResult {
  bool succeeded;
  /// Standard output and error together.
  std::string output;
};
/// Runs a program from PATH, with no shell, and with `temporary` as its TMPDIR if that is given. Throws DeviceError if
/// it cannot start. An interrupt kills it.
ProcessResult run(const std::vector<std::string>& command, const std::filesystem::path& temporary = {});

/// Makes each SIGINT call `notify`, inside the signal handler, and then the handler that is installed now.
void overhear_sigint(void (*notify)());

/// The names of temporary files and folders start with this, so that those of a killed process can be found.
inline constexpr std::string_view draft_prefix = ".isobit-draft-";

/// A private folder, removed with its contents on destruction.
class TemporaryFolder : Immovable {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent = environment("TMPDIR").value_or("/tmp"));
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Creates a file for writing, with at most these permissions. Returns null and sets `errno` if the system refuses.
std::FILE* create_file(const std::filesystem::path& path, std::filesystem::perms permissions);
int descriptor_of(std::FILE* file);
bool is_terminal(std::FILE* file);
/// Returns why this process may not write the file, or no error if it may.
std::error_code check_writable(const std::filesystem::path& path);
/// Gives the file the model's permissions, and as far as this process may, its owner and group.
std::error_code copy_access(const std::filesystem::path& model, std::FILE* file);

/// Whether the file or folder belongs to this user, and no other user can write it.
bool is_private(const std::filesystem::path& path);
bool is_private(std::FILE* file);
/// Whether no other user could put something else in its place, by renaming it or a folder above it.
bool is_safe_from_renaming(const std::filesystem::path& path);

/// The shelves are the cache's subfolders. "scratch" holds only temporary files.
inline constexpr auto cache_shelves = std::to_array<std::string_view>({"kernels", "self-tests", "scratch"});
/// Returns a shelf's path, and creates it if it is missing. Code from there gets run, so this throws FileError if other
/// users can write the shelf or the cache.
std::filesystem::path cache_shelf(std::string_view name);

/// Registers handlers for every later fork. Any of them may be null.
void around_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

}  // namespace isobit::platform
