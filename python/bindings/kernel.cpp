#include <nanobind/stl/function.h>

#include <map>

#include "bridge/messages.h"
#include "updates.h"

namespace isobit::python {
namespace {

std::vector<detail::KernelArgument> to_arguments(const nb::list& given) {
  std::vector<detail::KernelArgument> all;
  all.reserve(given.size());
  for (const nb::handle argument : given) {
    if (nb::isinstance<Array>(argument)) {
      all.emplace_back(nb::inst_ptr<Array>(argument));
    } else {
      all.emplace_back(nb::cast<Scalar>(argument));
    }
  }
  return all;
}

std::vector<Array> launch_quietly(const detail::KernelCache& cache, const nb::list& given,
                                  const detail::KernelBody& body, std::string_view name,
                                  const IsTemporary& is_temporary, std::vector<lang::Message>& messages) {
  std::vector<detail::KernelArgument> arguments = to_arguments(given);
  const auto recording = cache.find(arguments, body);
  UpdateLock::Arrays written;
  for (const bridge::StoredArgument& stored : bridge::stored_arguments(*recording)) {
    if (!stored.is_returned) require_visible_update(name, stored.name, given[stored.position], is_temporary);
    written.push_back(std::get<Array*>(arguments[stored.position]));
  }
  UpdateLock::Arrays read;
  for (const detail::KernelArgument& argument : arguments) {
    if (Array* const* x = std::get_if<Array*>(&argument)) read.push_back(*x);
  }

  const UpdateLock lock(std::move(written), std::move(read));
  // Without the GIL, the call may only change copies: other threads may be reading the objects.
  std::map<Array*, Array> copies;
  for (detail::KernelArgument& argument : arguments) {
    if (Array** x = std::get_if<Array*>(&argument)) *x = &copies.try_emplace(*x, **x).first->second;
  }
  std::vector<Array> results = without_gil([&] { return lang::launch(*recording, arguments, 2, messages); });
  for (auto& [original, copy] : copies) {
    if (&copy.impl() == &original->impl()) continue;
    before_update(*original);
    *original = std::move(copy);
  }
  return results;
}

/// `deliver` takes each message's format and numbers. For a failure, it raises the user's own exception.
std::vector<Array> launch_kernel(const detail::KernelCache& cache, const nb::list& given,
                                 const detail::KernelBody& body, std::string_view name, const IsTemporary& is_temporary,
                                 const nb::callable& deliver) {
  std::vector<lang::Message> messages;
  const auto deliver_all = [&] {
    for (const lang::Message& message : messages) {
      nb::list numbers;
      for (const lang::Message::Value& value : message.values) numbers.append(value.number);
      deliver(message.format, numbers);
    }
  };
  std::vector<Array> results;
  try {
    results = launch_quietly(cache, given, body, name, is_temporary, messages);
  } catch (const std::exception&) {
    deliver_all();
    throw;
  }
  deliver_all();
  return results;
}

}  // namespace

void bind_kernel(nb::module_& module) {
  using detail::KernelCache;
  nb::class_<KernelCache>(module, "_KernelCache")
      .def(nb::init<std::string, std::vector<std::string>>())
      .def("launch", &launch_kernel, "given"_a, "body"_a, "name"_a, "is_temporary"_a.none(), "deliver"_a)
      .def("record", [](const KernelCache& self, const nb::list& given,
                        const detail::KernelBody& body) { self.find(to_arguments(given), body); })
      .def("explain",
           [](const KernelCache& self, const nb::list& given, const detail::KernelBody& body) {
             const std::vector<detail::KernelArgument> arguments = to_arguments(given);
             return detail::explain(*self.find(arguments, body), arguments);
           })
      .def("source",
           [](const KernelCache& self, const nb::list& given, const detail::KernelBody& body, std::string_view target) {
             const std::vector<detail::KernelArgument> arguments = to_arguments(given);
             return detail::source(*self.find(arguments, body), arguments, target);
           });
}

}  // namespace isobit::python
