#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/node.h"

// A store's indices are checked on their device, and nothing waits for the outcome. Each thread has a queue of its own
// stores' outcomes, and each of its reads raises the oldest error in it.
namespace isobit::ops {

/// What an error says of its store.
struct StoreSite {
  /// It points to a string literal.
  const char* op;
  std::string location;
};

/// The outcomes of some stores, oldest first.
struct StoreFaults {
  /// A row-major element of math::fault_dtype for each site.
  graph::Ref faults;
  std::vector<std::shared_ptr<const StoreSite>> sites;
};

/// Does whatever could fail before more stores join the calling thread's queue. It may wait for the oldest.
void make_room_for_errors(runtime::Device& device);
/// Adds the outcomes to the calling thread's queue, or to its TracedStores.
void defer_errors(StoreFaults stores);

/// Collects the calling thread's stores on a device for as long as it lives, so that each replay can queue them anew.
class TracedStores : Immovable {
 public:
  explicit TracedStores(runtime::Device& device);
  ~TracedStores();

  /// Takes all the outcomes as one array. That has no node if there were no stores.
  StoreFaults take();

 private:
  friend void defer_errors(StoreFaults stores);

  runtime::Device& device_;
  TracedStores* outer_;
  std::vector<StoreFaults> stores_;
};

}  // namespace isobit::ops
