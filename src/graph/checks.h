#pragma once

#include <memory>
#include <span>
#include <vector>

#include "isobit/small_vector.h"
#include "runtime/device.h"

// Indices on a device are checked there, and the host looks at the outcome only when it has to wait anyway. Until then
// every array that depends on them carries the check.
namespace isobit::graph {

struct Node;
struct Ref;
struct Check;

/// The checks that an array's values are subject to, oldest first. There are never more than a few.
class Checks {
 public:
  Checks() = default;
  /// From a 0-d array of math::fault_dtype. The error names `op`, which is a literal.
  Checks(const char* op, Ref fault);

  /// While it lives, it gets the fault of each check that the calling thread records, in order.
  class Collector : Immovable {
   public:
    explicit Collector(std::vector<Ref>& faults);
    ~Collector();

   private:
    std::vector<Ref>* outer_;
  };

  bool empty() const { return list_ == nullptr; }
  auto operator<=>(const Checks&) const = default;
  void add(const Checks& later) {
    storers_ |= later.storers_;
    if (later.list_ != nullptr && later.list_ != list_) join(later);
  }

  /// The first of the faults. There is at least one check.
  Ref first_fault() const;
  /// The same checks, which count only if `other` passes.
  Checks unless_failed(const Checks& other) const;
  /// Adds the faults that have not been computed. The caller holds the device's lock.
  void list_pending(SmallVector<Node*>& nodes) const;

  /// The threads whose stores with indices on the device went into the values, as bits of a ThreadIdentity. If one of
  /// them has ended, its errors go to whoever reads the values.
  uint64_t storers() const { return storers_; }
  /// Adds the calling thread to them.
  void note_store();

  /// Waits for each that is not known to have passed, and throws the error of the first that fails.
  void require_passed() const;

 private:
  using List = std::vector<std::shared_ptr<Check>>;

  static std::shared_ptr<const List> list_of(const char* op, Ref fault);
  void join(const Checks& later);

  std::shared_ptr<const List> list_;
  uint64_t storers_ = 0;
};

/// All those of some arrays.
Checks checks_of(std::span<const Ref> arrays);

}  // namespace isobit::graph
