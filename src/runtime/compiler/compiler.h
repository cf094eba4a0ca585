#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/compiler/background.h"
#include "runtime/device.h"

namespace isobit::runtime {

/// What a launch costs the interpreter, in the units of Launch::work.
double interpreter_work(const CachedKernel& kernel, const Launch& launch);

/// Gives a device's kernels their modules. A GPU compiles each at once. A host can also interpret, and so decides
/// whether a kernel is worth compiling, and whether that is worth waiting for. All calls are under the device's lock.
class Compiler : Immovable {
 public:
  Compiler(Device& device, driver::Driver& driver) : device_(device), driver_(driver), background_(driver) {}

  /// These two throw if the device has no compiler. The first call of `examination` takes the self-test.
  const std::string& identity();
  const Examination& examination();

  struct Use {
    Runnable* kernel;
    const Launch* launch;
  };
  /// Chooses how each kernel runs, for launches that are about to be made one after another.
  void prepare(std::span<const Use> uses);
  /// Compiles those of the kernels that have no module yet, on all cores, and waits for that.
  void compile_together(std::vector<CachedKernel*> kernels);

  BackgroundCompiler& background() { return background_; }

 private:
  struct Demand;

  // What a host does under Jit::automatic is in policy.cpp.
  void compile_what_pays(std::span<const Use> uses);
  bool is_worth_compiling(const Demand& demand) const;
  void take_what_is_ready(std::span<const Demand> demands);
  void look_up(CachedKernel& kernel);
  void start_in_background(const Demand& demand);
  /// Calls `step`. If the compiler fails, it warns, and leaves it alone for a while.
  void unless_compiler_fails(const std::function<void()>& step);

  void compile(std::vector<CachedKernel*> kernels);
  void take_result(CachedKernel& kernel);
  void load(CachedKernel& kernel, const Binary& binary, driver::Timing time, const void* lane = nullptr);

  Device& device_;
  driver::Driver& driver_;
  BackgroundCompiler background_;
  std::string identity_;
  std::optional<Examination> examination_;
  double work_before_retry_ = 0;
};

}  // namespace isobit::runtime
