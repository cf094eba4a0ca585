#pragma once

#include "fusion/job.h"
#include "graph/node.h"

// Some results, such as a sort's, take launches of their own. A routine makes them when they are needed, and in the
// meantime is a pending op like any other. By then an array that it updates may have no other holder.
namespace isobit::graph {

/// Launches on one device. All that it takes and gives is row-major, from the start of a buffer, unless it says so.
class Runner {
 public:
  Runner(runtime::Device& device, const Target& of_target) : target(of_target), device_(device) {}

  const Target target;

  Ref fresh(const Shape& shape, DType dtype) const;
  /// Evaluates `x`, and copies it if it lies otherwise.
  static Ref packed(const Ref& x);

  struct Ready {
    fusion::Job job;
    runtime::Runnable kernel;
  };
  /// Compiles, which is all that can fail.
  Ready prepare(fusion::Job job) const;
  /// Passes the buffers in this order, but for those of refs that have no node.
  void launch(const Ready& ready, std::initializer_list<Ref> reads, std::initializer_list<Ref> writes) const;
  void run(fusion::Job job, std::initializer_list<Ref> reads, std::initializer_list<Ref> writes) const {
    launch(prepare(std::move(job)), reads, writes);
  }

 private:
  runtime::Device& device_;
};

/// Calls `work` under the device's lock, and again for smaller groups if a compiled kernel allows no larger.
Ref with_runner(runtime::Device& device, const std::function<Ref(const Runner&)>& work);

struct Routine {
  /// A literal.
  const char* name;
  /// Gives the elements, stored and row-major. The operands may be pending, and may be any views.
  using Run = std::function<Ref(const Runner&, std::span<const Ref> operands)>;
  Run run;
  /// The first operand is passed stored, row-major and held by nothing else, to be changed and returned.
  bool updates = false;
  /// If set, it serves an update whose first operand would have to be copied, and leaves that operand as it is.
  Run run_apart{};
};

Ref defer(Routine routine, std::vector<Ref> operands, const Shape& shape, DType dtype);
/// Also gives it these checks, in place of its operands'.
Ref defer(Routine routine, std::vector<Ref> operands, const Shape& shape, DType dtype, Checks checks);

struct Write {
  /// Some elements of a stored node, which no values may depend on.
  Ref place;
  Ref values;
};
/// Computes the values straight into their places, which are on one device. The caller holds its lock.
void write(std::span<const Write> writes);
inline void write(const Ref& place, const Ref& values) { write(std::array{Write{place, values}}); }

/// Runs the routines among the nodes and what they need. The caller holds the device's lock.
void run_routines(std::span<Node* const> targets);

}  // namespace isobit::graph
