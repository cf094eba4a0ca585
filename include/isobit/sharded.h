#pragma once

#include <cstddef>
#include <span>

#include "isobit/products.h"

// The sums behind isobit/mpi.h and isobit.mpi. They work over any transport, so the library links no MPI.
namespace isobit::detail {

/// One rank's end of a group, which no other code sends on. Both calls block, and a message has under 2^31 bytes.
class Link {
 public:
  Link() = default;
  virtual ~Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual void send(int to, std::span<const std::byte> message) = 0;
  /// The next message from that rank, which has just this size.
  virtual void receive(int from, std::span<std::byte> message) = 0;
};

Array sharded_sum(Link& link, const Array& shard, const ReducedAxes& axes, const ReduceOptions& options);
Array sharded_mean(Link& link, const Array& shard, const ReducedAxes& axes, const ReduceOptions& options);
Array sharded_matmul(Link& link, const Array& a, const Array& b, const ProductOptions& options);

}  // namespace isobit::detail
