#include "bridge/sharded.h"

#include "bindings.h"

namespace isobit::python {
namespace {

/// A link over an mpi4py communicator, which knows the MPI that it was built for.
class Mpi4pyLink final : public detail::Link {
 public:
  explicit Mpi4pyLink(nb::object ranks)
      : ranks_(std::move(ranks)),
        rank_(nb::cast<int>(ranks_.attr("rank"))),
        size_(nb::cast<int>(ranks_.attr("size"))) {}

  bool was_used() const { return was_used_; }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void send(int to, std::span<const std::byte> message) override { call("Send", to, message, PyBUF_READ); }
  void receive(int from, std::span<std::byte> message) override { call("Recv", from, message, PyBUF_WRITE); }

 private:
  void call(const char* method, int other, std::span<const std::byte> message, int access) {
    const nb::gil_scoped_acquire held;
    was_used_ = true;
    auto* first = const_cast<char*>(reinterpret_cast<const char*>(message.data()));
    ranks_.attr(method)(nb::steal(PyMemoryView_FromMemory(first, std::ssize(message), access)), other);
  }

  nb::object ranks_;
  int rank_;
  int size_;
  bool was_used_ = false;
};

}  // namespace

void bind_sharded(nb::module_& module) {
  const auto reduction = [](decltype(&detail::sharded_sum) reduce) {
    return [reduce](Mpi4pyLink& link, const Array& x, const MaybeAxes& axis, MaybeDType dtype, bool keepdims) {
      return without_gil(
          [&, x, options = ReduceOptions{keepdims, dtype}] { return reduce(link, x, to_axes(axis), options); });
    };
  };
  nb::class_<Mpi4pyLink>(module, "_Link")
      .def(nb::init<nb::object>())
      .def("sum", reduction(detail::sharded_sum), "x"_a, "axis"_a.none(), "dtype"_a.none(), "keepdims"_a)
      .def("mean", reduction(detail::sharded_mean), "x"_a, "axis"_a.none(), "dtype"_a.none(), "keepdims"_a)
      .def(
          "matmul",
          [](Mpi4pyLink& link, const Array& a, const Array& b, MaybeDType dtype) {
            return without_gil(
                [&, a, b, options = ProductOptions{dtype}] { return detail::sharded_matmul(link, a, b, options); });
          },
          "x1"_a, "x2"_a, "dtype"_a.none())
      .def("refuse_unless_used", [](Mpi4pyLink& link, const std::string& reason) {
        if (!link.was_used()) bridge::refuse_sharded(link, reason);
      });
}

}  // namespace isobit::python
