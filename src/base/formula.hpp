#pragma once

#include <vector>

#include "base/epilogue.hpp"

namespace qfuse {

/// One operation of a formula, on floats. Booleans are 0 and 1.
struct Term {
  enum class Kind : uint8_t {
    // Of one operand.
    stage,  // Any that takes neither an addend nor slopes.
    erf,
    sin,
    cos,
    floor,
    ceil,
    round,
    sign,
    // Of two.
    add,
    subtract,
    multiply,
    divide,
    minimum,
    maximum,
    prelu,
    less,
    less_or_equal,
    equal,
    not_equal,
    // Of three.
    multiply_add,
    select,  // The second where the first is true, else the third.
  };

  Kind kind = Kind::stage;
  /// Input i is i, and the result of term t is Formula::max_inputs + t.
  std::vector<int> operands{};
  Stage stage{};
};

/// Elementwise operations on several tensors, which broadcast. The last term gives the result.
struct Formula {
  static constexpr int max_inputs = 8;
  static constexpr int max_terms = 48;

  std::vector<Term> terms{};
  /// Of the result: boolean, or a float of up to 32 bits.
  DType dtype = DType::f32;

  /// Returns the operand that stands for the term's result.
  int add(Term term) {
    terms.push_back(std::move(term));
    return max_inputs + static_cast<int>(terms.size()) - 1;
  }
};

}  // namespace qfuse
