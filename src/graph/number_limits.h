#pragma once

#include <set>
#include <span>
#include <string_view>

#include "isobit/dtype.h"
#include "isobit/scalar.h"

namespace isobit::graph {

/// The dtypes that a trace's varying numbers must fit, for the traced ops not to raise; see Scalar::varying.
class NumberLimits {
 public:
  /// While it lives, the limits that the running tape meets are added to `limits`.
  class Scope {
   public:
    explicit Scope(NumberLimits& limits);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    NumberLimits* outer_;
  };

  /// Whether the running tape has limits. If not, the two checks below fix a varying number.
  static bool are_collected();
  /// Refuses what `encode` does.
  static void require_fit(std::string_view op, const Scalar& number, DType dtype);
  /// Refuses what `check_default_holds` does.
  static void require_default_holds(std::string_view op, const Scalar& number, DType dtype);

  bool allow(std::span<const Scalar> numbers) const;

 private:
  struct Limit {
    int number;
    DType dtype;
    bool is_default;

    auto operator<=>(const Limit&) const = default;
    void check(std::string_view op, const Scalar& value) const;
    bool allows(const Scalar& value) const;
  };

  static void require_within(std::string_view op, const Scalar& number, const Limit& limit);

  uint64_t tape_ = 0;
  std::set<Limit> limits_;
};

}  // namespace isobit::graph
