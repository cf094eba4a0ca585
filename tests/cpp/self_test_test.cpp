#include "runtime/selftest/self_test.h"

#include <gtest/gtest.h>

#include <cstring>
#include <map>

#include "driver/rtc.h"
#include "emit/emit.h"
#include "ir/interpreter.h"
#include "runtime/selftest/probes.h"

namespace isobit::runtime {
namespace {

const Target hopper = driver::cuda_target(90);

/// A GPU that interprets the self-test's kernels, and gets one of them wrong.
class FlawedGpu final : public driver::Driver {
 public:
  enum class Flaw : std::uint8_t { wrong_bit, does_not_compile, crashes, amperes_order };

  /// The flaw is in the kernel whose source has the instruction.
  explicit FlawedGpu(std::string instruction = "none", Flaw flaw = Flaw::wrong_bit, int clusters = 16,
                     const Target& target = hopper)
      : instruction_(std::move(instruction)), flaw_(flaw), clusters_(clusters) {
    info_ = {.description = instruction_ + std::to_string(static_cast<int>(flaw) * 100 + clusters), .target = target};
  }

  int compiles = 0;

  driver::Memory allocate(int64_t bytes) override {
    std::vector<std::byte> memory(bytes);
    const driver::Memory start = memory.data();
    memories_[start] = std::move(memory);
    return start;
  }
  void release(driver::Memory memory, int64_t /*bytes*/) noexcept override { memories_.erase(memory); }
  driver::Queue create_queue() override { return nullptr; }
  void destroy_queue(driver::Queue /*queue*/) noexcept override {}
  void synchronize(driver::Queue /*queue*/) override {
    if (has_crashed_) throw DeviceError("an illegal instruction");
  }
  void wait(driver::Queue /*waiter*/, driver::Queue /*other*/) override {}
  void upload_at(driver::Queue /*queue*/, driver::Memory to, int64_t /*offset*/,
                 std::span<const std::byte> from) override {
    std::memcpy(to, from.data(), from.size());
  }
  void download(driver::Queue queue, std::span<std::byte> to, driver::Memory from, int64_t /*offset*/) override {
    synchronize(queue);
    std::memcpy(to.data(), from, to.size());
  }

  std::string compiler_identity() override { return ""; }
  std::string compile(const std::string& source) override {
    ++compiles;
    const bool is_flawed = source.find(instruction_) != std::string::npos;
    if (is_flawed && flaw_ == Flaw::does_not_compile) throw DeviceError("unknown instruction\nat line 1");
    return is_flawed ? "flawed" : "";
  }
  std::unique_ptr<driver::Module> load(const std::string& binary, const std::string& entry) override {
    Target target = info_.target;
    target.max_cluster_size = std::max(static_cast<int>(floor_pow2(clusters_)), 2);
    ir::Kernel kernel = basic_probes(target).kernel;
    for (const Feature& feature : features()) {
      if (feature.is_in(target) && emit::entry_name(feature.probes(target).kernel) == entry)
        kernel = feature.probes(target).kernel;
    }
    if (binary.empty() || flaw_ != Flaw::amperes_order) return std::make_unique<Loaded>(*this, kernel, !binary.empty());
    for (ir::Instruction& each : kernel.code) {
      if (each.op == ir::Opcode::mma)
        each.mma.instruction = mma::matching(mma::named("mma.ampere"), &mma::ampere, each.mma.instruction->dtype)[0];
    }
    return std::make_unique<Loaded>(*this, kernel, false);
  }

 private:
  struct Loaded final : driver::Module {
    Loaded(FlawedGpu& owner, const ir::Kernel& kernel, bool flawed) : gpu(owner), code(kernel), is_flawed(flawed) {}
    int max_group_size() const override { return 1024; }
    int max_cluster_size() override { return gpu.clusters_; }
    void configure(const driver::KernelNeeds& needs) override { dynamic_bytes = needs.dynamic_bytes; }

    std::unique_ptr<driver::Stopwatch> launch(const driver::LaunchConfig& launch) override {
      EXPECT_EQ(dynamic_bytes, code.kernel().dynamic_bytes());
      std::vector<std::span<std::byte>> buffers;
      for (const driver::Memory memory : launch.buffers) buffers.emplace_back(gpu.memories_.at(memory));
      code.kernel().cluster_size > 1 ? code.run_together(buffers, launch.arguments, launch.groups)
                                     : code.run(buffers, launch.arguments, 0, launch.groups);
      if (is_flawed) buffers[1][800] ^= std::byte{1};
      gpu.has_crashed_ = is_flawed && gpu.flaw_ == Flaw::crashes;
      return nullptr;
    }

    FlawedGpu& gpu;
    ir::Interpreter code;
    bool is_flawed;
    int dynamic_bytes = 0;
  };

  std::string instruction_;
  Flaw flaw_;
  int clusters_;
  bool has_crashed_ = false;
  std::map<driver::Memory, std::vector<std::byte>> memories_;
};

TEST(SelfTest, LeavesWorkingFeaturesOnAndRemembersIt) {
  FlawedGpu gpu;
  for (const Recall recall : {Recall::never, Recall::allowed}) {
    const Verdict verdict = self_test(gpu, "", recall);
    EXPECT_EQ(verdict.describe(), "passes the self-test");
    EXPECT_EQ(verdict.describe_features(),
              "look-back, clusters of 16, bulk copies, tensor cores, float64 tensor cores");
    EXPECT_EQ(verdict.describe_orders(), "tree, hopper");
    EXPECT_EQ(gpu.compiles, 11);
  }
}

TEST(SelfTest, TurnsOffOnlyTheFeatureThatFails) {
  using enum FlawedGpu::Flaw;
  const std::vector<std::tuple<std::string, FlawedGpu::Flaw, std::string>> cases{
      {"volatile u64*", wrong_bit, "clusters of 16, bulk copies, tensor cores, float64 tensor cores"},
      {"st.async", wrong_bit, "look-back, bulk copies, tensor cores, float64 tensor cores"},
      {"cp.async.bulk", wrong_bit, "look-back, clusters of 16, tensor cores, float64 tensor cores"},
      {"mma.", does_not_compile, "look-back, clusters of 16, bulk copies"}};
  for (const auto& [instruction, flaw, others] : cases) {
    FlawedGpu gpu(instruction, flaw);
    for (const Recall recall : {Recall::never, Recall::allowed}) {
      const Verdict verdict = self_test(gpu, "", recall);
      EXPECT_TRUE(verdict.describe().starts_with("passes the self-test, and does without its ")) << instruction;
      EXPECT_EQ(verdict.describe_features(), others);
    }
  }
}

TEST(SelfTest, RemovesOnlyTheInstructionThatFails) {
  FlawedGpu gpu("f32.bf16.bf16");
  const Verdict verdict = self_test(gpu, "", Recall::never);
  EXPECT_TRUE(verdict.feature_faults.starts_with("tensor cores: wgmma.bf16")) << verdict.feature_faults;
  EXPECT_EQ(verdict.target.instructions, hopper.instructions & ~mma::named("wgmma.bf16") &
                                             ~mma::named("wgmma.registers.bf16") & ~mma::named("mma.hopper.bf16"));
}

TEST(SelfTest, AUnitWithAnotherOrderIsNotUsed) {
  FlawedGpu gpu(".sync.aligned.m16n8k16", FlawedGpu::Flaw::amperes_order, 1, driver::cuda_target(100));
  const Verdict verdict = self_test(gpu, "", Recall::never);
  EXPECT_EQ(verdict.describe_orders(), "tree");
  EXPECT_TRUE(mma::matching(verdict.target.instructions, &mma::hopper, bfloat16).empty());
  EXPECT_TRUE(verdict.describe().starts_with("passes the self-test, and does without its tensor cores"));
}

TEST(SelfTest, TakesTheClusterSizeFromTheDriver) {
  for (const auto& [answer, size] : {std::pair(1, 1), std::pair(7, 4)}) {
    FlawedGpu gpu("none", FlawedGpu::Flaw::wrong_bit, answer);
    for (const Recall recall : {Recall::never, Recall::allowed})
      EXPECT_EQ(self_test(gpu, "", recall).target.max_cluster_size, size);
  }
}

TEST(SelfTest, AFeatureThatCrashesIsNotTriedByTheNextProcess) {
  FlawedGpu first("st.async", FlawedGpu::Flaw::crashes);
  EXPECT_THROW(self_test(first, "", Recall::never), DeviceError);
  FlawedGpu next("st.async", FlawedGpu::Flaw::crashes);
  EXPECT_EQ(self_test(next, "", Recall::allowed).describe_features(),
            "look-back, bulk copies, tensor cores, float64 tensor cores");
}

#ifndef __APPLE__
TEST(SelfTest, TheFeaturesProbesCompileForEveryCard) {
  for (const int architecture : {75, 80, 86, 89, 90, 100, 120}) {
    const driver::Nvrtc compiler(13, architecture);
    const Target target = driver::cuda_target(architecture);
    for (const Feature& feature : features()) {
      if (!feature.is_in(target)) continue;
      EXPECT_FALSE(compiler.compile(emit::source({feature.probes(target).kernel}, target)).empty()) << feature.name;
    }
  }
}
#endif

TEST(Finding, ComesBackFromItsText) {
  const std::string text = Finding{"contraction", true, 8}.to_text();
  EXPECT_EQ(text, "108contraction");
  EXPECT_EQ(Finding::from_text(text).value_or(Finding{}).to_text(), text);
}

TEST(Finding, MalformedTextGivesNone) {
  for (const char* text : {"", "\n", "01", "0contraction", "201", "000", "0-1"})
    EXPECT_FALSE(Finding::from_text(text).has_value()) << text;
}

}  // namespace
}  // namespace isobit::runtime
