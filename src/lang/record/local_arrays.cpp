#include "lang/record/local_arrays.h"

#include <algorithm>

#include "bridge/lang.h"
#include "bridge/small_arrays.h"
#include "lang/record/indexed.h"
#include "layout/view.h"

// The arrays that are no part of a call: local ones, and tables.
namespace isobit::lang {
namespace {

/// A GPU sets this much aside for each thread that it could run at once.
constexpr int64_t most_local_bytes = 16384;
constexpr int64_t most_table_elements = 65536;

int add_fixed_array(ArrayInfo::Home home, std::string name, const Shape& shape, DType dtype) {
  ArrayInfo info{.name = std::move(name), .dtype = dtype, .rank = length(shape), .home = home, .shape = shape};
  for (const int64_t size : shape) info.sizes.push_back(id_of(Value(size)));
  std::vector<ArrayInfo>& arrays = Recorder::current().program().arrays;
  arrays.push_back(std::move(info));
  return length(arrays) - 1;
}

/// It is past `most` if the true count is, and it cannot overflow.
int64_t count_up_to(std::string_view op, const Shape& shape, int64_t most) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    require(size > 0, "{}: inside a kernel, it has at least one element, but the shape is {}", op, shape);
    count = std::min(count * std::min(size, most + 1), most + 1);
  }
  return count;
}

}  // namespace

Buffer local_array(const std::vector<Value>& shape, const Value& value, DType dtype) {
  Recorder& recorder = Recorder::current();
  Shape sizes;
  for (const Value& size : shape) sizes.push_back(fixed_size("a local array", size));
  int64_t bytes = count_up_to("a local array", sizes, most_local_bytes) * itemsize(dtype);
  for (const ArrayInfo& other : recorder.program().arrays)
    bytes += other.declaration != none ? layout::element_count(other.shape) * itemsize(other.dtype) : 0;
  require(bytes <= most_local_bytes,
          "with one of the shape {}, a kernel's local arrays are past the limit of {} bytes; make an array before the "
          "loop, with a row for each iteration",
          sizes, most_local_bytes);
  note_array(dtype);
  const int slot = add_fixed_array(ArrayInfo::Home::iteration, "a local array", sizes, dtype);
  const Id declaration = id_of(append({.kind = Kind::local, .dtype = dtype, .slot = slot}));
  recorder.program().arrays[slot].declaration = declaration;

  const Buffer array(recorder.handle(slot));
  const std::function<void(Indices)> fill = [&](Indices at) {
    if (at.size() == sizes.size()) return array.store(at, value);
    serial_for(sizes[length(at)], [&](const Value& index) {
      at.push_back(index);
      fill(at);
    });
  };
  fill({});
  return array;
}

Value append_access(Statement access) {
  Recorder& recorder = Recorder::current();
  ArrayInfo& info = recorder.program().arrays[access.slot];
  const bool stores = access.kind == Kind::store;
  require<TypeError>(!stores || info.home != ArrayInfo::Home::program,
                     "a kernel cannot store to a table; copy it into a local array");
  if (info.home == ArrayInfo::Home::iteration) {
    require(recorder.is_open(recorder.program()[info.declaration].region),
            "a local array was used after the loop or branch that made it; make it before that");
    access.kind = stores ? Kind::store_local : Kind::load_local;
    access.operands.insert(access.operands.begin(), info.declaration);
  } else if (stores) {
    info.is_written = true;
  }
  return append(std::move(access));
}

Buffer table(const Shape& shape, const std::vector<Scalar>& elements, DType dtype) {
  const int64_t count = count_up_to("table", shape, most_table_elements);
  require(count <= most_table_elements, "table: the shape {} is past the limit of {} elements; pass it as an array",
          shape, most_table_elements);
  require(length(elements) == count, "table: {} elements do not fill the shape {}", elements.size(), shape);
  std::vector<std::byte> contents;
  std::vector<int64_t> integers;
  for (const Scalar& element : elements) {
    const PartBits bits = encode_parts("table", element, dtype);
    for (const uint64_t& part : std::span(bits).first(is_complex(dtype) ? 2 : 1))
      std::ranges::copy(std::as_bytes(std::span(&part, 1)).first(itemsize(part_dtype(dtype))),
                        std::back_inserter(contents));
    if (is_integer(dtype)) integers.push_back(static_cast<int64_t>(extend(bits[0], dtype)));
  }
  Recorder& recorder = Recorder::current();
  std::vector<ArrayInfo>& arrays = recorder.program().arrays;
  const auto is_same = [&](const ArrayInfo& info) {
    return info.dtype == dtype && info.shape == shape && info.contents == contents;
  };
  const auto slot = static_cast<int>(std::ranges::find_if(arrays, is_same) - arrays.begin());
  if (slot == length(arrays)) {
    add_fixed_array(ArrayInfo::Home::program, "a table", shape, dtype);
    arrays[slot].contents = std::move(contents);
    if (!integers.empty()) arrays[slot].bounds = {std::ranges::min(integers), std::ranges::max(integers)};
  }
  return Buffer(recorder.handle(slot));
}

// A check names an array for its size. So this makes one that has a shape, and is never accessed.
Value checked_index(std::string_view what, const Shape& shape, int axis, const Value& index) {
  const Value own = as_index_tile("index", index);
  if (const std::optional<int64_t> literal = literal_integer(own)) {
    require<IndexError>(*literal >= -shape[axis] && *literal < shape[axis],
                        "index {} is out of range for axis {} of {}, which has size {}", *literal, axis, what,
                        shape[axis]);
    return *literal < 0 ? Value(*literal + shape[axis]) : own;
  }
  const std::vector<ArrayInfo>& arrays = Recorder::current().program().arrays;
  const auto is_same = [&](const ArrayInfo& info) {
    return info.home == ArrayInfo::Home::iteration && info.declaration == none && info.shape == shape &&
           info.name == what;
  };
  const auto slot = static_cast<int>(std::ranges::find_if(arrays, is_same) - arrays.begin());
  if (slot == length(arrays)) add_fixed_array(ArrayInfo::Home::iteration, std::string(what), shape, bool_);
  check_indices(slot, axis, own);
  return own;
}

Value checked_index(const Shape& shape, int axis, const Value& index) {
  return checked_index("a small array", shape, axis, index);
}

}  // namespace isobit::lang
