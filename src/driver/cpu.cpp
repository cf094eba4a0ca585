#include <atomic>
#include <cstring>

#include "base/check.h"
#include "base/files.h"
#include "base/interrupts.h"
#include "base/platform.h"
#include "base/text.h"
#include "driver/driver.h"
#include "driver/thread_pool.h"

namespace isobit::driver {
namespace {

struct InstructionSet {
  std::string_view name;
  Target target;
  std::vector<std::string> flags;
};

InstructionSet instruction_set(Language language) {
  switch (language) {
    case Language::c_avx512:
      return {"avx512",
              Target::cpu(language, 64),
              {"-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma", "-mf16c"}};
    case Language::c_avx2: return {"avx2", Target::cpu(language, 32), {"-mavx2", "-mfma", "-mf16c"}};
    case Language::c_neon: return {"neon", Target::cpu(language, 16), {}};
    // With no fma instruction, the C library's exact one serves.
    default: return {"baseline", Target::cpu(language, 16), {"-lm"}};
  }
}

InstructionSet choose_instruction_set() {
  const auto wanted = platform::environment("ISOBIT_CPU_ISA");
  const std::vector<Language> languages = platform::host_languages();
  for (const Language language : languages) {
    if (!wanted || instruction_set(language).name == *wanted) return instruction_set(language);
  }
  fail<DeviceError>("ISOBIT_CPU_ISA is {}, but this processor has only {}", wanted.value_or(""),
                    join(languages, ", ", [](Language language) { return instruction_set(language).name; }));
}

/// Memory that the calling thread keeps for its kernels, since its stack may be small.
void* dynamic_memory(int bytes) {
  thread_local std::shared_ptr<void> memory;
  thread_local int size = 0;
  if (bytes <= size) return memory.get();
  void* larger = platform::allocate(bytes);
  require<OutOfMemoryError>(larger != nullptr, "out of memory on the host: a kernel needs {} bytes of scratch", bytes);
  memory = {larger, [bytes](void* done) { platform::release(done, bytes); }};
  size = bytes;
  return larger;
}

/// Calls `work` with an empty folder. Where the temporary folder is full, read-only or allows no execution, the cache
/// may serve.
auto in_scratch_folder(const auto& work) {
  std::string complaint;
  try {
    return work(platform::TemporaryFolder().path());
  } catch (const Error& error) {
    complaint = error.what();
  }
  try {
    std::error_code unknown;
    const std::filesystem::path shelf = canonical(platform::cache_shelf("scratch"), unknown);
    require(!unknown && platform::is_safe_from_renaming(shelf), "others can write in a folder above it");
    return work(platform::TemporaryFolder(shelf).path());
  } catch (const Error& error) {
    if (error.what() == complaint) throw;
    fail<DeviceError>(
        "{}; nor does the cache serve ({}); set TMPDIR to a folder that has room and allows execution, or ISOBIT_CC "
        "to another compiler",
        complaint, std::string_view(error.what()).substr(0, std::string_view(error.what()).find('\n')));
  }
}

class CpuModule final : public Module {
 public:
  using Function = void (*)(const Memory* buffers, const uint64_t* arguments, int64_t group, char* memory);
  CpuModule(const std::filesystem::path& path, const std::string& entry)
      : library_({path}), function_(library_[entry.c_str()]) {}
  ~CpuModule() override { library_.unload(); }

  int max_group_size() const override { return 1; }
  void configure(const KernelNeeds& needs) override { dynamic_bytes_ = needs.dynamic_bytes; }

  std::unique_ptr<Stopwatch> launch(const LaunchConfig& launch) override {
    parallel_for(launch.groups, launch.threads, [&](int64_t first, int64_t last) {
      auto* memory = static_cast<char*>(dynamic_memory(dynamic_bytes_));
      for (int64_t group = first; group < last; ++group) {
        interrupts::check();
        function_(launch.buffers.data(), launch.arguments.data(), group, memory);
      }
    });
    return nullptr;
  }

 private:
  platform::Library library_;
  Function function_;
  int dynamic_bytes_ = 0;
};

class CpuDriver final : public Driver {
 public:
  CpuDriver() {
    const InstructionSet chosen = choose_instruction_set();
    info_ = {.description = fmt::format("{} cores, {}", platform::allowed_cores(), chosen.name),
             .target = chosen.target,
             .capacity = platform::memory_capacity(),
             .is_host = true};
    info_.target.cores = platform::allowed_cores();
    flags_.insert(flags_.end(), chosen.flags.begin(), chosen.flags.end());
  }

  Memory allocate(int64_t bytes) override { return platform::allocate(bytes); }
  void release(Memory memory, int64_t bytes) noexcept override { platform::release(memory, bytes); }

  Queue create_queue() override { return nullptr; }
  void destroy_queue(Queue /*queue*/) noexcept override {}
  void synchronize(Queue /*queue*/) override {}
  void wait(Queue /*waiter*/, Queue /*other*/) override {}

  void upload_at(Queue /*queue*/, Memory to, int64_t offset, std::span<const std::byte> from) override {
    std::memcpy(static_cast<std::byte*>(to) + offset, from.data(), from.size());
  }
  void download(Queue /*queue*/, std::span<std::byte> to, Memory from, int64_t offset) override {
    std::memcpy(to.data(), static_cast<const std::byte*>(from) + offset, to.size());
  }

  std::string compiler_identity() override try {
    const platform::ProcessResult version = platform::run({compiler_, "--version"});
    const platform::ProcessResult machine = platform::run({compiler_, "-dumpmachine"});
    require<DeviceError>(version.succeeded, "{} --version failed: {}", compiler_, version.output);
    return version.output + machine.output + join(flags_, " ");
  } catch (const DeviceError& error) {
    fail<DeviceError>("{}; install gcc or clang, or set ISOBIT_CC", error.what());
  }

  std::string compile(const std::string& source) override {
    return in_scratch_folder([&](const std::filesystem::path& folder) {
      const std::filesystem::path input = absolute(folder) / "kernel.c";
      const std::filesystem::path output = absolute(folder) / "kernel";
      // gcc hands the file's name to the assembler unescaped, so the folder's name is kept out of it.
      write_private_file(input, {"#line 1 \"kernel.c\"\n", source});
      std::vector<std::string> command{compiler_, input, "-o", output};
      command.insert(command.end(), flags_.begin(), flags_.end());
      const platform::ProcessResult result = platform::run(command, absolute(folder));
      require<DeviceError>(result.succeeded, "{} failed: {}", compiler_, result.output);
      return read_file(output);
    });
  }

  std::unique_ptr<Module> load(const std::string& binary, const std::string& entry) override {
    return in_scratch_folder([&](const std::filesystem::path& folder) {
      // The loader knows libraries by path, so a path must never come twice.
      const std::filesystem::path path = absolute(folder) / fmt::format("kernel{}", loaded_++);
      write_private_file(path, {binary});
      return std::make_unique<CpuModule>(path, entry);
    });
  }

 private:
  std::string compiler_ = platform::environment("ISOBIT_CC").value_or("cc");
  std::vector<std::string> flags_{"-O2",   "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing",
                                  "-fPIC", "-shared",    "-nostartfiles",     "-ffreestanding",  "-fno-tree-vectorize",
                                  "-pipe", "-w"};
  std::atomic<int64_t> loaded_ = 0;
};

}  // namespace

const Backend cpu{[] { return 1; },
                  [](int /*index*/) -> std::unique_ptr<Driver> { return std::make_unique<CpuDriver>(); },
                  [](int /*index*/) { return false; }};

}  // namespace isobit::driver
