#include "base/check.h"
#include "devices.h"
#include "runtime/device.h"

namespace isobit {
namespace {

using namespace driver;

/// A kernel that allows smaller groups than its device does, and refuses what real drivers refuse.
class LimitedModule final : public Module {
 public:
  LimitedModule(std::unique_ptr<Module> real, int limit) : real_(std::move(real)), limit_(limit) {}
  int max_group_size() const override { return limit_; }
  void launch(const Launch& launch) override {
    require<DeviceError>(launch.groups > 0 && launch.group_size <= limit_, "{} groups of {}", launch.groups,
                         launch.group_size);
    real_->launch(launch);
  }

 private:
  std::unique_ptr<Module> real_;
  int limit_;
};

class LimitedDriver final : public Driver {
 public:
  explicit LimitedDriver(int limit) : limit_(limit) { info_ = real_->info(); }
  Memory allocate(int64_t bytes) override { return real_->allocate(bytes); }
  void release(Memory memory, int64_t bytes) noexcept override { real_->release(memory, bytes); }
  Queue create_queue() override { return real_->create_queue(); }
  void destroy_queue(Queue queue) noexcept override { real_->destroy_queue(queue); }
  void synchronize(Queue queue) override { real_->synchronize(queue); }
  void wait(Queue waiter, Queue other) override { real_->wait(waiter, other); }
  void upload(Queue queue, Memory to, std::span<const std::byte> from) override { real_->upload(queue, to, from); }
  void download(Queue queue, std::span<std::byte> to, Memory from, int64_t offset) override {
    real_->download(queue, to, from, offset);
  }
  std::string compiler_identity() override { return real_->compiler_identity(); }
  std::string compile(const std::string& source) override { return real_->compile(source); }
  std::unique_ptr<Module> load(const std::string& binary, const std::string& entry) override {
    return std::make_unique<LimitedModule>(real_->load(binary, entry), limit_);
  }

 private:
  std::unique_ptr<Driver> real_ = opencl.open(0);
  int limit_;
};

std::vector<std::vector<float>> results_on(const Device& device) {
  const Array x = reshape(exp(linspace(-9, 9, 90000, true, {.device = device})), {300, 300});
  const Array row = reshape(x, {-1})[{Slice{.step = -40}}];
  return {(x + transpose(x)).to_vector<float>(), sum(x, 0).to_vector<float>(), sum(x, 1).to_vector<float>(),
          sum(x).to_vector<float>(), row[row > 1].to_vector<float>()};
}

TEST(GroupLimit, ComesFromTheCompiledKernelAndChangesNoBit) {
  ASSERT_GT(opencl.count(), 0);
  static auto* const roomy = new runtime::Device("roomy", std::make_unique<LimitedDriver>(96));
  static auto* const cramped = new runtime::Device("cramped", std::make_unique<LimitedDriver>(4));
  EXPECT_EQ(results_on(Device(*roomy)), results_on("interp"));
  EXPECT_EQ(results_on(Device(*cramped)), results_on("interp"));
}

}  // namespace
}  // namespace isobit
