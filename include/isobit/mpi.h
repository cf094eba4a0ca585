#pragma once

#include <mpi.h>

#include "isobit/error.h"
#include "isobit/sharded.h"

// Sums over ranks, with the bits of one process. Every rank makes the call, and gets the result on its own device, or
// all throw. A program that includes this links MPI itself. docs/mpi.md has the rules.
namespace isobit {
namespace detail {

/// It has a communicator of its own, so that its messages and the program's cannot meet.
class MpiLink final : public Link {
 public:
  explicit MpiLink(MPI_Comm ranks) {
    check(MPI_Comm_dup(ranks, &own_));
    MPI_Comm_rank(own_, &rank_);
    MPI_Comm_size(own_, &size_);
  }
  ~MpiLink() override { MPI_Comm_free(&own_); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void send(int to, std::span<const std::byte> message) override {
    check(MPI_Send(message.data(), static_cast<int>(message.size()), MPI_BYTE, to, 0, own_));
  }
  void receive(int from, std::span<std::byte> message) override {
    check(MPI_Recv(message.data(), static_cast<int>(message.size()), MPI_BYTE, from, 0, own_, MPI_STATUS_IGNORE));
  }

 private:
  static void check(int status) {
    if (status != MPI_SUCCESS) throw Error("mpi: a call failed with the MPI error code " + std::to_string(status));
  }

  MPI_Comm own_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace detail

namespace mpi {

/// The `sum` of the shards, as if they were joined in rank order along the first of the axes.
inline Array sum(const Array& shard, MPI_Comm ranks = MPI_COMM_WORLD, const ReducedAxes& axes = all_axes,
                 const ReduceOptions& options = {}) {
  detail::MpiLink link(ranks);
  return detail::sharded_sum(link, shard, axes, options);
}

/// The `mean` of the shards, joined in the same way.
inline Array mean(const Array& shard, MPI_Comm ranks = MPI_COMM_WORLD, const ReducedAxes& axes = all_axes,
                  const ReduceOptions& options = {}) {
  detail::MpiLink link(ranks);
  return detail::sharded_mean(link, shard, axes, options);
}

/// The `matmul` of shards that are cut along K, at multiples of 256.
inline Array matmul(const Array& a, const Array& b, MPI_Comm ranks = MPI_COMM_WORLD,
                    const ProductOptions& options = {}) {
  detail::MpiLink link(ranks);
  return detail::sharded_matmul(link, a, b, options);
}

}  // namespace mpi
}  // namespace isobit
