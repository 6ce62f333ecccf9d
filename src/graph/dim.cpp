#include "graph/dim.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <variant>

#include "base/arithmetic.hpp"

namespace qfuse {
namespace {

struct Quotient {
  Dim dividend;
  Dim divisor;
};

struct Unknown {
  int64_t id;
};

// Beyond this a formula is of no use to a fusion, and repeated products would make it grow without bound.
constexpr size_t max_formula_size = 64;

/// Whether it is some unknown share of `whole`, which therefore is what the two broadcast to.
bool is_part_of(const Dim& part, const Dim& whole) {
  const std::optional<Dim::Step> step = part.last_step();
  return step && step->operation == '/' && step->left == whole && !step->right.has_formula();
}

}  // namespace

struct Dim::Atom : std::variant<Symbol, Quotient, Unknown> {
  using variant::variant;
};

Dim::Dim(Atom atom) : terms_{{1, {std::make_shared<const Atom>(std::move(atom))}}} {}

Dim::Dim(Symbol symbol) : Dim(Atom(std::move(symbol))) {}

Dim Dim::unknown() {
  static std::atomic<int64_t> next_id = 0;
  return Dim(Atom(Unknown{next_id++}));
}

int64_t Dim::value() const {
  require(is_constant(), "the size {} must be fixed", *this);
  return constant_;
}

const Dim::Atom* Dim::only_atom() const {
  const bool single = terms_.size() == 1 && terms_[0].coefficient == 1 && terms_[0].factors.size() == 1;
  return single ? terms_[0].factors[0].get() : nullptr;
}

const Symbol* Dim::symbol() const { return constant_ == 0 ? std::get_if<Symbol>(only_atom()) : nullptr; }

bool Dim::has_formula() const {
  return std::ranges::all_of(terms_, [](const Term& term) {
    return std::ranges::all_of(term.factors, [](const auto& atom) {
      const auto* quotient = std::get_if<Quotient>(atom.get());
      if (quotient) return quotient->dividend.has_formula() && quotient->divisor.has_formula();
      return std::holds_alternative<Symbol>(*atom);
    });
  });
}

bool Dim::never_negative() const {
  const auto atom_never_negative = [](const auto& atom) {
    const auto* quotient = std::get_if<Quotient>(atom.get());
    if (quotient) return quotient->dividend.never_negative() && quotient->divisor.never_negative();
    return std::holds_alternative<Symbol>(*atom);
  };
  return constant_ >= 0 && std::ranges::all_of(terms_, [&](const Term& term) {
           return term.coefficient > 0 && std::ranges::all_of(term.factors, atom_never_negative);
         });
}

std::optional<Dim::Step> Dim::last_step() const {
  if (is_constant()) return std::nullopt;
  const auto term = [](int64_t coefficient, Factors factors) {
    Dim part;
    part.add(coefficient, std::move(factors));
    return part;
  };
  const auto& [coefficient, factors] = terms_.back();
  if (constant_ != 0) return Step{'+', *this - constant_, constant_};
  if (terms_.size() > 1) return Step{'+', *this - term(coefficient, factors), term(coefficient, factors)};
  if (coefficient != 1) return Step{'*', term(1, factors), coefficient};
  if (factors.size() > 1) return Step{'*', Dim(*factors[0]), term(1, {factors.begin() + 1, factors.end()})};
  const auto* quotient = std::get_if<Quotient>(only_atom());
  return quotient ? std::optional(Step{'/', quotient->dividend, quotient->divisor}) : std::nullopt;
}

Dim Dim::substitute(const std::function<Dim(const Symbol&)>& size_of) const {
  Dim sum = constant_;
  for (const Term& term : terms_) {
    Dim part = term.coefficient;
    for (const auto& atom : term.factors) {
      if (const auto* symbol = std::get_if<Symbol>(atom.get()))
        part = part * size_of(*symbol);
      else if (const auto* quotient = std::get_if<Quotient>(atom.get()))
        part = part * floor_div(quotient->dividend.substitute(size_of), quotient->divisor.substitute(size_of));
      else
        part = part * Dim(*atom);
    }
    sum = sum + part;
  }
  return sum;
}

std::strong_ordering Dim::compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.index() != b.index()) return a.index() <=> b.index();
  if (const auto* symbol = std::get_if<Symbol>(&a))
    return std::tie(symbol->input, symbol->axis) <=> std::tie(std::get<Symbol>(b).input, std::get<Symbol>(b).axis);
  if (const auto* unknown = std::get_if<Unknown>(&a)) return unknown->id <=> std::get<Unknown>(b).id;
  const auto order = compare(std::get<Quotient>(a).divisor, std::get<Quotient>(b).divisor);
  return std::is_neq(order) ? order : compare(std::get<Quotient>(a).dividend, std::get<Quotient>(b).dividend);
}

std::strong_ordering Dim::compare(const Factors& a, const Factors& b) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                [](const auto& x, const auto& y) { return compare(*x, *y); });
}

std::strong_ordering Dim::compare(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return a.constant_ <=> b.constant_;
  return std::lexicographical_compare_three_way(
      a.terms_.begin(), a.terms_.end(), b.terms_.begin(), b.terms_.end(), [](const Term& x, const Term& y) {
        return x.coefficient != y.coefficient ? x.coefficient <=> y.coefficient : compare(x.factors, y.factors);
      });
}

void Dim::add(int64_t coefficient, Factors factors) {
  if (factors.empty()) {
    constant_ = checked_add(constant_, coefficient);
    return;
  }
  std::ranges::sort(factors, [](const auto& a, const auto& b) { return std::is_lt(compare(*a, *b)); });
  auto term =
      std::ranges::find_if(terms_, [&](const Term& other) { return std::is_gteq(compare(other.factors, factors)); });
  if (term == terms_.end() || std::is_neq(compare(term->factors, factors)))
    term = terms_.insert(term, {0, std::move(factors)});
  term->coefficient = checked_add(term->coefficient, coefficient);
  if (term->coefficient == 0) terms_.erase(term);
}

Dim operator+(const Dim& a, const Dim& b) {
  Dim sum = a;
  sum.add(b.constant_, {});
  for (const Dim::Term& term : b.terms_) sum.add(term.coefficient, term.factors);
  return sum;
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.constant_, b.constant_);
  if (a.terms_.size() * b.terms_.size() > max_formula_size) return Dim::unknown();
  Dim result = checked_multiply(a.constant_, b.constant_);
  for (const Dim::Term& y : b.terms_) result.add(checked_multiply(a.constant_, y.coefficient), y.factors);
  for (const Dim::Term& x : a.terms_) {
    result.add(checked_multiply(x.coefficient, b.constant_), x.factors);
    for (const Dim::Term& y : b.terms_) {
      Dim::Factors factors = x.factors;
      factors.insert(factors.end(), y.factors.begin(), y.factors.end());
      if (factors.size() > max_formula_size) return Dim::unknown();
      result.add(checked_multiply(x.coefficient, y.coefficient), std::move(factors));
    }
  }
  return result;
}

/// Long division, taking the term of the highest degree each time.
std::optional<Dim> Dim::divided_exactly(const Dim& divisor) const {
  const auto leading = [](const Dim& dim) -> const Term& {
    return *std::ranges::max_element(dim.terms_, {}, [](const Term& term) { return term.factors.size(); });
  };
  const Term& by = leading(divisor);
  Dim quotient;
  Dim rest = *this;
  for (size_t steps = 0; !rest.is_constant() && steps < max_formula_size; ++steps) {
    Term term = leading(rest);
    if (term.coefficient % by.coefficient != 0) return std::nullopt;
    for (const auto& factor : by.factors) {
      const auto same =
          std::ranges::find_if(term.factors, [&](const auto& atom) { return std::is_eq(compare(*atom, *factor)); });
      if (same == term.factors.end()) return std::nullopt;
      term.factors.erase(same);
    }
    Dim step;
    step.add(term.coefficient / by.coefficient, term.factors);
    quotient = quotient + step;
    rest = rest - step * divisor;
  }
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

/// Canonical form: whole multiples stand outside, the fraction is in lowest terms, and nested divisions are merged.
Dim Dim::floor_divided(int64_t divisor) const {
  Dim whole = floor_div(constant_, divisor);
  Dim rest = constant_ - whole.constant_ * divisor;
  int64_t common = divisor;
  for (const Term& term : terms_) {
    const bool divides = term.coefficient % divisor == 0;
    (divides ? whole : rest).add(divides ? term.coefficient / divisor : term.coefficient, term.factors);
    common = std::gcd(common, term.coefficient);
  }
  if (rest.is_constant()) return whole;
  if (common > 1) return whole + rest.floor_divided(common).floor_divided(divisor / common);
  const auto* inner = std::get_if<Quotient>(rest.only_atom());
  int64_t merged = 0;
  if (inner && inner->divisor.is_constant() && !__builtin_mul_overflow(inner->divisor.constant_, divisor, &merged))
    return whole + (inner->dividend + inner->divisor * rest.constant_).floor_divided(merged);
  return whole + Dim(Atom(Quotient{rest, divisor}));
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b.is_constant()) {
    require(b.constant_ != 0, "a size is divided by zero");
    return b.constant_ > 0 ? a.floor_divided(b.constant_) : floor_div(a * -1, b * -1);
  }
  std::optional<Dim> exact = a.divided_exactly(b);
  return exact ? *std::move(exact) : Dim(Dim::Atom(Quotient{a, b}));
}

std::string to_string(const Dim& dim) {
  const auto operand = [](const Dim& part) {
    return part.is_constant() || part.symbol() ? to_string(part) : "(" + to_string(part) + ")";
  };
  const auto atom_text = [&](const auto& atom) -> std::string {
    if (const auto* symbol = std::get_if<Symbol>(atom.get())) return symbol->name.empty() ? "?" : symbol->name;
    const auto* quotient = std::get_if<Quotient>(atom.get());
    return quotient ? "(" + operand(quotient->dividend) + "/" + operand(quotient->divisor) + ")" : "?";
  };
  if (dim.is_constant()) return std::to_string(dim.constant_);
  std::string text = join(dim.terms_, "+", [&](const Dim::Term& term) {
    return (term.coefficient == 1 ? "" : std::to_string(term.coefficient) + "*") + join(term.factors, "*", atom_text);
  });
  return dim.constant_ == 0 ? text : formatted("{}{:+}", text, dim.constant_);
}

bool all_constant(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

Shape to_shape(const Dims& dims) {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), &Dim::value);
  return shape;
}

Dim product(std::span<const Dim> dims) { return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies{}); }

Dims broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (size_t axis = result.size() - shorter.size(); const Dim& other : shorter) {
    Dim& size = result[axis++];
    if (other == 1 || other == size || is_part_of(other, size)) continue;
    if (size != 1 && never_equal(size, other))
      fail("the shapes {} and {} cannot be broadcast", bracketed(a), bracketed(b));
    if (size == 1 || other.is_constant() || is_part_of(size, other))
      size = other;
    else if (!size.is_constant())
      size = Dim::unknown();  // Either may turn out to be 1.
  }
  return result;
}

}  // namespace qfuse
