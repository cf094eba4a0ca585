#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/complex.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <functional>

#include "bridge/arrays.h"
#include "isobit/isobit.h"

namespace isobit::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_errors(nb::module_& module);
void bind_interrupts();
void bind_runtime(nb::module_& module);
void bind_profile(nb::module_& module);
void bind_array(nb::module_& module);
void bind_methods(nb::module_& module);
void bind_public_function(nb::module_& module);
void bind_statistics(nb::module_& module);
void bind_creation(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_reductions(nb::module_& module);
void bind_channel_norms(nb::module_& module);
void bind_products(nb::module_& module);
void bind_plain_linalg(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_conv(nb::module_& module);
void bind_pooling(nb::module_& module);
void bind_fft(nb::module_& module);
void bind_orthogonal(nb::module_& module);
void bind_compile(nb::module_& module);
void bind_torch_programs(nb::module_& module);
void bind_files(nb::module_& module);
void bind_sharing(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_sharded(nb::module_& module);
void bind_dtypes(nb::module_& module);
void bind_indexing(nb::module_& module);
void bind_triangular(nb::module_& module);
void bind_sorting(nb::module_& module);
void bind_spectral(nb::module_& module);
void bind_sequences(nb::module_& module);
void bind_random(nb::module_& module);
void bind_layouts(nb::module_& module);
void bind_language(nb::module_& module);
void bind_kernel(nb::module_& module);

/// The base of the Python class that stands for a number which may differ in each replay of a trace.
struct VaryingNumber {
  Scalar scalar;
};

/// Converts a Python or NumPy number, or a VaryingNumber, and gives nothing for any other object.
std::optional<Scalar> to_scalar(nb::handle object);
bool is_numpy_scalar(nb::handle object);
nb::object from_scalar(const Scalar& scalar);

inline nb::typed<nb::tuple, int, nb::ellipsis> to_tuple(const Shape& sizes) { return nb::tuple(nb::cast(sizes)); }
inline nb::typed<nb::tuple, Array, nb::ellipsis> to_tuple(const std::vector<Array>& arrays) {
  return nb::tuple(nb::cast(arrays));
}

using DeviceLike = std::variant<std::string, Device>;
inline Device to_device(const DeviceLike& device) {
  return std::visit([](const auto& given) { return Device(given); }, device);
}
inline std::optional<Device> to_device(const std::optional<DeviceLike>& device) {
  return device ? std::optional(to_device(*device)) : std::nullopt;
}

/// Whatever was passed for a T. Converting it late gives a better error than a failed overload does.
template <class T>
struct Late {
  nb::handle object;
  operator T() const;
};
/// Converts a dtype of isobit, NumPy or Python, or its name, and gives nothing for any other object.
std::optional<DType> to_dtype(nb::handle object);
using DTypeLike = Late<DType>;
template <>
DTypeLike::operator DType() const;
template <>
Late<lang::Value>::operator lang::Value() const;
using MaybeDType = std::optional<DTypeLike>;
using MaybeDevice = std::optional<DeviceLike>;

/// Call it before a Python object gets a new value, since a running trace must know that.
void before_update(Array& x);

/// Whether only the statement that is running holds the object.
bool is_temporary(nb::handle object);

/// Makes a deleter for `wrap` that calls `release` with the GIL, and outside any of the library's locks.
std::function<void()> release_later(std::function<void()> release);

/// If the name is unknown, the error suggests "tree" and `other`.
Ordering to_ordering(const char* op, std::string_view name);
Ordering to_matmul_ordering(const char* op, std::string_view name);

/// Applies an elementwise op through `launched`.
Array apply_op(const char* op, std::initializer_list<Operand> operands);

using Sizes = std::variant<std::int64_t, Shape>;
inline Shape to_shape(const Sizes& sizes) {
  const auto* one = std::get_if<std::int64_t>(&sizes);
  return one != nullptr ? Shape{*one} : std::get<Shape>(sizes);
}

/// Arrays given one by one, or in one list or tuple.
std::vector<Array> to_arrays(const char* op, const nb::args& arguments);

using MaybeAxes = std::optional<Sizes>;
inline ReducedAxes to_axes(const MaybeAxes& axis) {
  return axis ? ReducedAxes(to_shape(*axis)) : ReducedAxes(all_axes);
}

inline bool is_nested(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
}

class ReleasedGil {
 public:
  ReleasedGil();
  ~ReleasedGil() noexcept(false);
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

 private:
  PyThreadState* state_;
};

/// Runs work that may compute, without the GIL. The work must have its own copies of arrays: `x += 1` on another
/// thread replaces the one inside the Python object.
auto without_gil(const auto& work) {
  const ReleasedGil released;
  return work();
}

/// Records an op. One on shared memory is launched at the call, and that is done without the GIL.
Array launched(const auto& record) {
  const ops::OneCall call;
  Array result = record();
  return call.must_launch(result) ? without_gil([&] { return call.finish(result); }) : result;
}

}  // namespace isobit::python

template <>
struct nanobind::detail::type_caster<isobit::Shape> : list_caster<isobit::Shape, std::int64_t> {};

template <class Meant>
struct nanobind::detail::type_caster<isobit::python::Late<Meant>> {
  static constexpr bool is_in_kernel = std::is_same_v<Meant, isobit::lang::Value>;
  static constexpr bool is_dtype = std::is_same_v<Meant, isobit::DType>;
  static constexpr auto alternatives = const_name<is_dtype>(" | type | str | numpy.dtype", "");
  NB_TYPE_CASTER(isobit::python::Late<Meant>,
                 const_name<is_in_kernel>(const_name("object"), const_name<Meant>() + alternatives))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.object = source;
    return true;
  }
};

template <>
struct nanobind::detail::type_caster<isobit::Scalar> {
  NB_TYPE_CASTER(isobit::Scalar, const_name("bool | int | float | complex"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      const auto scalar = isobit::python::to_scalar(source);
      if (scalar) value = *scalar;
      return scalar.has_value();
    } catch (const std::exception&) {
      return false;
    }
  }
  static handle from_cpp(const isobit::Scalar& scalar, rv_policy /*policy*/, cleanup_list* /*cleanup*/) {
    return isobit::python::from_scalar(scalar).release();
  }
};
