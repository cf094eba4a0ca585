#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "isobit/array.h"
#include "isobit/lang.h"

namespace isobit {

namespace lang {
class Recording;
}

// What the templates of `Kernel` call.
namespace detail {

/// A kernel can write an array that is not const.
using KernelArgument = std::variant<Scalar, Array*, const Array*>;
using KernelParameter = std::variant<lang::Value, lang::Buffer>;
using KernelBody = std::function<void(const std::vector<KernelParameter>&)>;

/// A body, with its recording for each signature so far.
class KernelCache {
 public:
  explicit KernelCache(std::string name, std::vector<std::string> parameters = {});

  /// Runs the body if these dtypes and ranks are new, or the sizes that the body fixes.
  std::shared_ptr<const lang::Recording> find(std::span<const KernelArgument> arguments, const KernelBody& body) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// `own_copies` is how many copies of each array exist only for this call, the argument itself included.
std::vector<Array> launch(const lang::Recording& recording, std::span<const KernelArgument> arguments,
                          int own_copies = 1);
std::string source(const lang::Recording& recording, std::span<const KernelArgument> arguments,
                   std::string_view target);
std::string explain(const lang::Recording& recording, std::span<const KernelArgument> arguments);

/// Refuses a store to a temporary view that the kernel does not return. An argument that is no temporary is null.
void require_visible_stores(const lang::Recording& recording, std::span<const Array* const> temporaries);

}  // namespace detail

/// A function over lang::Buffer and lang::Value parameters, which runs on its arrays' device. Threads may share it.
///
///     const Kernel scale("scale", [](lang::Buffer x, lang::Value factor) {
///       lang::parallel_for(x.dim(0), [&](lang::Value i) { x(i) = x(i) * factor; });
///     });
///     scale(array, 2.5);
class Kernel {
 public:
  template <class Body>
  Kernel(std::string name, Body body) : cache_(name), body_(adapt(std::move(name), std::function(std::move(body)))) {}

  /// Gives new values to the arrays that the body stores to, and returns what it outputs. After an error, no array has
  /// changed. A store to a temporary slice, as in `kernel(x[0])`, is a TypeError unless the body outputs that array.
  template <class... Arguments>
  std::vector<Array> operator()(Arguments&&... arguments) const {
    const std::vector<detail::KernelArgument> all{pass(arguments)...};
    const auto recording = cache_.find(all, body_);
    const std::array<const Array*, sizeof...(Arguments)> temporaries{if_temporary<Arguments>(arguments)...};
    detail::require_visible_stores(*recording, temporaries);
    return detail::launch(*recording, all);
  }

  /// What such a call would compile, for "cpu", "cuda" or "opencl", or its "ir".
  template <class... Arguments>
  std::string source(std::string_view target, const Arguments&... arguments) const {
    const std::vector<detail::KernelArgument> all{pass(arguments)...};
    return detail::source(*cache_.find(all, body_), all, target);
  }

  /// How such a call would run each of its loops, and why.
  template <class... Arguments>
  std::string explain(const Arguments&... arguments) const {
    const std::vector<detail::KernelArgument> all{pass(arguments)...};
    return detail::explain(*cache_.find(all, body_), all);
  }

 private:
  static detail::KernelArgument pass(Array& array) { return &array; }
  static detail::KernelArgument pass(const Array& array) { return &array; }
  static detail::KernelArgument pass(const Scalar& number) { return number; }

  template <class Given>
  static const Array* if_temporary([[maybe_unused]] const auto& argument) {
    if constexpr (std::same_as<Given, Array>) {
      return &argument;
    } else {
      return nullptr;
    }
  }

  static void check_parameters(const std::string& name, const std::vector<detail::KernelParameter>& given,
                               const std::vector<bool>& takes_array);

  template <class... Parameters>
  static detail::KernelBody adapt(std::string name, std::function<void(Parameters...)> body) {
    return [name = std::move(name), body = std::move(body)](const std::vector<detail::KernelParameter>& given) {
      check_parameters(name, given, {std::same_as<std::decay_t<Parameters>, lang::Buffer>...});
      [&]<std::size_t... positions>(std::index_sequence<positions...>) {
        body(std::get<std::decay_t<Parameters>>(given[positions])...);
      }(std::index_sequence_for<Parameters...>());
    };
  }

  detail::KernelCache cache_;
  detail::KernelBody body_;
};

}  // namespace isobit
