#include "formats/mxnet/input_shapes.hpp"

namespace qfuse::mxnet {
namespace {

using Examples = std::vector<std::optional<Shape>>;
/// A shape for each input, of numbers and nameless symbols.
using Guess = std::vector<Dims>;

constexpr int64_t highest_rank = 5;
constexpr size_t most_inputs_tried_apart = 3;

Dim open_size(size_t input, size_t axis) {
  return Dim(Symbol{static_cast<int64_t>(input), static_cast<int64_t>(axis), {}});
}

DType dtype_of_input(const Network& network, const SymbolNode& input) {
  const int64_t code = Attributes(input.attributes).get<int64_t>("__dtype__", -1);
  if (code >= 0) return computed_as(dtype_of_code(code));
  const auto stores = [&](DType dtype) {
    return std::ranges::any_of(network.params, [&](const auto& param) { return param.second.dtype() == dtype; });
  };
  return stores(DType::f64) && !stores(DType::f32) ? DType::f64 : DType::f32;
}

std::vector<Type> input_types(const Network& network, const Guess& guess) {
  const auto input = [&](size_t index) -> const SymbolNode& { return network.symbol.nodes[network.inputs[index]]; };
  const auto named = [&](Symbol symbol) {
    const Dims& shape = guess[symbol.input];
    const bool is_image = shape.size() == 4 && shape[1].is_constant() != shape[3].is_constant();
    const int64_t height = is_image && shape[1].is_constant() ? 2 : 1;
    symbol.name = symbol.axis == 0        ? "batch"
                  : !is_image             ? formatted("axis{}", symbol.axis)
                  : symbol.axis == height ? "height"
                                          : "width";
    if (symbol.input > 0) symbol.name = input(symbol.input).name + "_" + symbol.name;
    return Dim(std::move(symbol));
  };
  std::vector<Type> types;
  for (const Dims& shape : guess) {
    const SymbolNode& variable = input(types.size());
    Type& type = types.emplace_back(
        in_context([&] { return to_string(variable); }, [&] { return dtype_of_input(network, variable); }));
    for (const Dim& size : shape) type.shape.push_back(size.substitute(named));
  }
  return types;
}

std::vector<Symbol> symbols_in(const Dim& size) {
  std::vector<Symbol> symbols;
  size.substitute([&](const Symbol& symbol) {
    if (std::ranges::none_of(symbols, [&](const Symbol& seen) { return Dim(seen) == Dim(symbol); }))
      symbols.push_back(symbol);
    return Dim(symbol);
  });
  return symbols;
}

/// Narrows a guess by what a translation expected of its sizes.
class Solver {
 public:
  Solver(Guess& guess, const Examples& examples) : guess_(guess), examples_(examples) {}

  void learn(Dim a, Dim b) {
    a = current(a);
    b = current(b);
    if (a.is_constant()) std::swap(a, b);
    if (a == b || !a.has_formula()) return;
    // What both sides add cancels: h - 2 = g - 2.
    if (const std::vector<Symbol> left = symbols_in(a); left.size() == 1 && !b.is_constant()) {
      const Dim added = a - Dim(left[0]);
      a = a - added;
      b = b - added;
      if (!b.symbol()) return;
    }
    if (a.symbol() && b.symbol()) {
      if (std::tie(a.symbol()->input, a.symbol()->axis) < std::tie(b.symbol()->input, b.symbol()->axis))
        std::swap(a, b);
      return assign(*a.symbol(), b);
    }
    if (!b.is_constant()) return;
    const std::vector<Symbol> symbols = symbols_in(a);
    const bool has_example = std::ranges::all_of(symbols, [&](const Symbol& symbol) { return example(symbol) >= 0; });
    if (!has_example && symbols.size() > 1) return;
    for (const Symbol& symbol : symbols) {
      const auto result_at = [&](int64_t size) {
        return a.substitute([&](const Symbol& other) { return Dim(other) == Dim(symbol) ? size : example(other); })
            .value();
      };
      const int64_t size = has_example ? example(symbol) : least_reaching(result_at, b.value());
      const auto fits = [&](int64_t tried) { return tried > 0 && result_at(tried) == b.value(); };
      // Several sizes fit where a stride rounds, and then an image stays open. A split of channels rounds nothing.
      const bool is_channels = symbol.axis == 1 && symbols.size() == 1;
      if (fits(size) && (is_channels || (!fits(size - 1) && !fits(size + 1)))) assign(symbol, size);
    }
  }

 private:
  static int64_t least_reaching(const auto& rising, int64_t goal) {
    int64_t low = 0;
    int64_t high = 1;
    while (rising(high) < goal && high < INT32_MAX) low = std::exchange(high, 2 * high);
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (rising(middle) < goal ? low : high) = middle;
    }
    return high;
  }

  int64_t example(const Symbol& symbol) const {
    return examples_[symbol.input] ? (*examples_[symbol.input])[symbol.axis] : -1;
  }

  Dim current(const Dim& size) const {
    return size.substitute([&](const Symbol& symbol) { return guess_[symbol.input][symbol.axis]; });
  }

  void assign(const Symbol& symbol, const Dim& value) {
    const Dim old(symbol);
    for (Dims& shape : guess_) std::ranges::replace(shape, old, value);
  }

  Guess& guess_;
  const Examples& examples_;
};

struct Attempt {
  Guess guess;
  std::optional<MxnetModel> model{};
  std::string error{};
  /// The node at which it failed, and whether that had accepted the ranks.
  std::pair<size_t, bool> progress{};
};

/// Translates again for as long as that tells more about the inputs.
Attempt attempt(const Network& network, const Examples& examples, Guess guess) {
  while (true) {
    Attempt result{guess};
    Draft draft{network};
    try {
      draft.translate(input_types(network, guess));
      result.model = std::move(draft.model);
    } catch (const Error& error) {
      result.error = error.what();
      result.progress = {draft.position, !draft.has_wrong_rank};
    }
    Solver solver(guess, examples);
    for (const auto& [a, b] : draft.equations) solver.learn(a, b);
    if (guess == result.guess) return result;
  }
}

/// Whether a node treats its input as [batch, rest], whatever its rank.
bool flattens(const SymbolNode& node) {
  if (!node.subgraphs.empty()) {
    const std::vector<SymbolNode>& inner = node.subgraphs[0].nodes;
    const auto first = std::ranges::find_if_not(inner, &SymbolNode::is_variable);
    return first != inner.end() && flattens(*first);
  }
  Attributes attributes(node.attributes);
  if (node.op == "Reshape" || node.op == "reshape") {
    const Shape codes = attributes.get<Shape>("shape", {});
    return !codes.empty() && codes[0] >= -1 && !attributes.flag("reverse") &&
           std::all_of(codes.begin() + 1, codes.end(), [](int64_t code) { return code > 0 || code == -1; });
  }
  if (node.op == "FullyConnected" || node.op.ends_with("fully_connected")) return attributes.flag("flatten", true);
  return node.op == "Flatten" || node.op.ends_with("flatten");
}

bool embeds(const SymbolNode& node) { return node.op == "Embedding" || node.op.ends_with("_embedding"); }

/// Whether all that reads an input passes `test`, looking through operators that treat each element alike.
bool only_read_by(const Network& network, size_t input, bool (*test)(const SymbolNode&)) {
  constexpr std::string_view elementwise[] = {"BlockGrad", "Cast", "Dropout",  "_contrib_quantize_v2",
                                              "_copy",     "cast", "amp_cast", "identity"};
  std::set<size_t> carriers{input};
  for (size_t position = input + 1; position < network.needed.size(); ++position) {
    const SymbolNode& node = network.symbol.nodes[position];
    const std::span<const Entry> entries = used_inputs(node);
    const auto carries = [&](Entry entry) { return entry.output == 0 && carriers.contains(entry.node); };
    if (!network.needed[position] || std::ranges::none_of(entries, carries)) continue;
    if (std::ranges::any_of(entries.subspan(1), carries)) return false;
    if (node.op.ends_with("_scalar") || node.op.ends_with("Scalar") || std::ranges::count(elementwise, node.op) > 0)
      carriers.insert(position);
    else if (!in_context([&] { return to_string(node); }, [&] { return test(node); }))
      return false;
  }
  return std::ranges::none_of(network.outputs, [&](Entry entry) { return carriers.contains(entry.node); });
}

Dims shape_of_rank(size_t input, size_t rank) {
  Dims shape;
  while (shape.size() < rank) shape.push_back(open_size(input, shape.size()));
  return shape;
}

/// The examples as they are, with each choice of ranks for the inputs in `open`. Higher ranks come first.
std::vector<Guess> first_guesses(const Network& network, const Examples& examples, const std::vector<size_t>& open) {
  Guess known;
  for (const std::optional<Shape>& example : examples) {
    Dims& shape = known.emplace_back(shape_of_rank(known.size(), example ? example->size() : 2));
    for (size_t axis = 0; example && axis < shape.size(); ++axis)
      if ((*example)[axis] >= 0) shape[axis] = (*example)[axis];
  }
  std::vector<Guess> guesses{known};
  const size_t together = open.size() > most_inputs_tried_apart ? open.size() : 1;
  for (size_t first = 0; first < open.size(); first += together)
    for (Guess& guess : std::exchange(guesses, {}))
      for (int64_t rank = highest_rank; rank > 0; --rank) {
        for (const size_t input : std::span(open).subspan(first, together)) guess[input] = shape_of_rank(input, rank);
        guesses.push_back(guess);
      }
  // Token ids are [batch, time] if they can be.
  std::ranges::stable_sort(guesses, std::greater{}, [&](const Guess& guess) {
    return std::ranges::count_if(open, [&](size_t input) {
      return guess[input].size() == 2 && only_read_by(network, network.inputs[input], embeds);
    });
  });
  return guesses;
}

std::string advice(const Network& network, size_t input) {
  return formatted("give an example with --shape {0}=1,3,224,224 (in Python, shapes={{\"{0}\": (1, 3, 224, 224)}})",
                   network.symbol.nodes[network.inputs[input]].name);
}

Shape output_ranks(const MxnetModel& model) {
  Shape ranks;
  for (const Graph::Output& output : model.graph.outputs()) ranks.push_back(output.value->type.rank());
  return ranks;
}

/// The one choice of ranks that translates. A lower rank that merely broadcasts to the same outputs is no rival.
Attempt find_ranks(const Network& network, const Examples& examples) {
  std::vector<size_t> open;
  for (size_t input = 0; input < examples.size(); ++input)
    if (!examples[input] && !only_read_by(network, network.inputs[input], flattens)) open.push_back(input);
  std::optional<Attempt> best;
  for (Guess& guess : first_guesses(network, examples, open)) {
    Attempt tried = attempt(network, examples, std::move(guess));
    if (!best || (!best->model && (tried.model || tried.progress > best->progress ||
                                   (tried.progress == best->progress && tried.guess[open[0]].size() == 4)))) {
      best = std::move(tried);
    } else if (tried.model) {
      for (const size_t input : open) {
        const size_t rank = best->guess[input].size();
        const bool settled = tried.guess[input].size() == rank ||
                             (rank == 2 && only_read_by(network, network.inputs[input], embeds)) ||
                             (rank < highest_rank && output_ranks(*tried.model) == output_ranks(*best->model));
        require(settled, "the graph does not tell the shape of its input '{}': {}",
                network.symbol.nodes[network.inputs[input]].name, advice(network, input));
      }
    }
  }
  if (best->model) return *std::move(best);
  const auto unknown = std::ranges::find(examples, std::optional<Shape>());
  const bool shape_may_help = unknown != examples.end() && best->error.find("attribute") == std::string::npos;
  if (!shape_may_help) throw Error(best->error);
  fail("{}; if the input's shape is the cause, {}", best->error, advice(network, unknown - examples.begin()));
}

}  // namespace

MxnetModel translate_for_any_input(const Network& network, const Examples& examples) {
  Attempt best = find_ranks(network, examples);
  // Opens the examples' sizes along some axes, if the graph allows that.
  const auto open = [&](size_t first_axis, size_t end_axis) {
    Guess guess = best.guess;
    for (size_t input = 0; input < guess.size(); ++input)
      for (size_t axis = first_axis; examples[input] && axis < std::min(end_axis, guess[input].size()); ++axis)
        guess[input][axis] = open_size(input, axis);
    if (guess == best.guess) return true;
    Attempt tried = attempt(network, examples, std::move(guess));
    if (!tried.model) return false;
    best = std::move(tried);
    return true;
  };
  if (!open(0, SIZE_MAX))
    for (size_t axis = 0; axis < highest_rank; ++axis) open(axis, axis + 1);

  std::vector<std::string> flattened;
  for (size_t i = 0; const Value* input : best.model->graph.inputs())
    if (only_read_by(network, network.inputs[i++], flattens) && input->type.rank() == 2)
      flattened.push_back(input->name);
  if (!flattened.empty()) best.model->graph.metadata.emplace(flattened_inputs_key, join(flattened, "\n"));
  return *std::move(best.model);
}

}  // namespace qfuse::mxnet
