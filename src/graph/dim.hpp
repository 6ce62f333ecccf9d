#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.hpp"

namespace qfuse {

/// A size that the caller chooses: that of one axis of one of the graph's inputs.
struct Symbol {
  int64_t input = 0;
  int64_t axis = 0;
  std::string name;
};

/// A size: an integer polynomial over symbols, floor divisions and unknowns. It is kept in one canonical form, so `==`
/// means "equal for every input", and `!=` only "not shown to be equal".
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor): sizes read as numbers.
  explicit Dim(Symbol symbol);
  /// A size that has no formula. It equals only its own copies.
  static Dim unknown();

  bool is_constant() const { return terms_.empty(); }
  /// Refuses a size that is not constant.
  int64_t value() const;
  /// The symbol that this is, if it is nothing more.
  const Symbol* symbol() const;
  /// Whether the sizes of the graph's inputs determine it.
  bool has_formula() const;
  /// Whether its form shows that it is zero or more for every input.
  bool never_negative() const;
  struct Step;
  /// The last operation of its formula. Absent for a number, a symbol or an unknown.
  std::optional<Step> last_step() const;
  Dim substitute(const std::function<Dim(const Symbol&)>& size_of) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  friend Dim floor_div(const Dim& a, const Dim& b);
  friend Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }
  friend bool operator==(const Dim& a, const Dim& b) { return std::is_eq(compare(a, b)); }
  friend std::string to_string(const Dim& dim);

 private:
  struct Atom;
  using Factors = std::vector<std::shared_ptr<const Atom>>;
  struct Term {
    int64_t coefficient;
    Factors factors;  // Sorted, never empty.
  };

  explicit Dim(Atom atom);
  const Atom* only_atom() const;
  void add(int64_t coefficient, Factors factors);
  std::optional<Dim> divided_exactly(const Dim& divisor) const;
  Dim floor_divided(int64_t divisor) const;
  static std::strong_ordering compare(const Dim& a, const Dim& b);
  static std::strong_ordering compare(const Atom& a, const Atom& b);
  static std::strong_ordering compare(const Factors& a, const Factors& b);

  int64_t constant_ = 0;
  std::vector<Term> terms_;  // Sorted by their factors.
};

struct Dim::Step {
  /// '+', '*', or '/', which rounds down.
  char operation;
  Dim left;
  Dim right;
};

using Dims = std::vector<Dim>;

inline bool never_equal(const Dim& a, const Dim& b) { return a.is_constant() && b.is_constant() && a != b; }

bool all_constant(const Dims& dims);
/// Refuses sizes that are not constant.
Shape to_shape(const Dims& dims);
inline Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }
Dim product(std::span<const Dim> dims);

/// NumPy's broadcasting. Refuses shapes that cannot agree.
Dims broadcast(const Dims& a, const Dims& b);

}  // namespace qfuse
