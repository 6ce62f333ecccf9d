#include "kernels/formula.hpp"

#include <numeric>

#include "base/matrix_copy.hpp"
#include "base/memory.hpp"
#include "base/strided.hpp"
#include "base/thread_pool.hpp"
#include "kernels/terms.hpp"

namespace qfuse::kernels {
namespace {

constexpr int max_inputs = Formula::max_inputs;
constexpr int64_t elements_per_thread = 8 << 10;
constexpr int64_t tile_size = 1024;
constexpr int64_t widest_vector = cache_line / sizeof(float);
/// With a gap, or all slots would compete for the same sets of the cache.
constexpr int64_t slot_size = tile_size + 3 * widest_vector;

/// Operand 0 is the output.
using Loop = StridedLoop<1 + max_inputs>;

/// Where each term keeps its result: in the first slot that no later term reads.
std::vector<int64_t> assign_slots(const std::vector<Term>& terms) {
  std::vector<size_t> last_reader(terms.size());
  for (size_t index = 0; index < terms.size(); ++index)
    for (const int operand : terms[index].operands)
      if (operand >= max_inputs) last_reader[operand - max_inputs] = index;
  std::vector<size_t> busy_until;
  std::vector<int64_t> slots;
  for (size_t index = 0; index < terms.size(); ++index) {
    auto slot = std::ranges::find_if(busy_until, [&](size_t until) { return until <= index; });
    if (slot == busy_until.end()) slot = busy_until.insert(slot, 0);
    *slot = last_reader[index];
    slots.push_back(slot - busy_until.begin());
  }
  return slots;
}

Loop loop_over(std::span<const FormulaInput> inputs, const Layout& output) {
  std::array<Layout, 1 + max_inputs> layouts{output};
  for (size_t i = 0; i < max_inputs; ++i)
    layouts[1 + i] = i < inputs.size() ? inputs[i].layout : Layout{.strides = output.strides};
  return Loop(layouts);
}

/// Each term is one loop over a tile. An operand that is dense floats there is used where it lies; any other is
/// spelled out in a slot, which serves the next tile too if that reads the same elements.
class Tiles {
 public:
  Tiles(const Formula& formula, std::span<const FormulaInput> inputs, const Layout& output, Isa isa)
      : formula_(formula),
        kernels_(term_kernels_for(isa)),
        slots_(assign_slots(formula.terms)),
        matrices_(loop_over(inputs, output)),
        columns_(matrices_.take_innermost()),
        rows_(matrices_.take_innermost()),
        width_(std::min(columns_.size, tile_size)),
        height_(tile_size / width_) {
    for (const FormulaInput& input : inputs) dtypes_.push_back(input.dtype);
    const int64_t whole_vectors = widest_vector / std::gcd(width_, widest_vector);
    if (height_ > whole_vectors) height_ -= height_ % whole_vectors;
    across_ = ceil_div(columns_.size, width_);
    per_matrix_ = ceil_div(rows_.size, height_) * across_;
  }

  int64_t count() const { return matrices_.size() * per_matrix_; }

  void run(const std::byte* const* inputs, std::byte* output, Range tiles) const {
    // Two slots hold elements of other types, then come those of the inputs and those of the terms.
    const int64_t first_term_slot = 2 + std::ssize(dtypes_);
    auto* scratch = reinterpret_cast<float*>(
        thread_scratch((first_term_slot + std::ssize(slots_)) * slot_size * int64_t{sizeof(float)}));
    std::array<const float*, max_inputs + Formula::max_terms> values;
    std::array<Spelled, max_inputs> spelled{};
    for (int64_t index = tiles.begin; index < tiles.end; ++index) {
      const Tile tile = tile_at(index);
      for (size_t i = 0; i < dtypes_.size(); ++i)
        values[i] = read(tile, 1 + i, inputs[i], spelled[i], scratch + (2 + i) * slot_size, scratch);
      std::byte* target = output + tile.offsets[0] * size_of(formula_.dtype);
      const bool in_place = formula_.dtype == DType::f32 && is_whole_vectors(tile, 0);
      float* result = nullptr;
      for (size_t t = 0; const Term& term : formula_.terms) {
        std::array<const float*, 3> operands{};
        for (size_t i = 0; i < term.operands.size(); ++i) operands[i] = values[term.operands[i]];
        result = in_place && t + 1 == slots_.size() ? reinterpret_cast<float*>(target)
                                                    : scratch + (first_term_slot + slots_[t]) * slot_size;
        kernels_.compute(term, operands, result, tile.size());
        values[max_inputs + t++] = result;
      }
      if (!in_place) write(tile, result, target, scratch);
    }
  }

 private:
  struct Tile {
    Loop::Offsets offsets;
    int64_t rows;
    int64_t columns;
    int64_t size() const { return rows * columns; }
  };

  /// What an input's slot holds.
  struct Spelled {
    const std::byte* first = nullptr;
    int64_t size = 0;
  };

  Tile tile_at(int64_t index) const {
    const int64_t row = index % per_matrix_ / across_ * height_;
    const int64_t column = index % across_ * width_;
    Tile tile{matrices_.offsets_at(index / per_matrix_), std::min(height_, rows_.size - row),
              std::min(width_, columns_.size - column)};
    for (size_t i = 0; i < tile.offsets.size(); ++i)
      tile.offsets[i] += row * rows_.strides[i] + column * columns_.strides[i];
    return tile;
  }

  bool is_dense(const Tile& tile, size_t operand) const {
    return columns_.strides[operand] == 1 && (tile.rows == 1 || rows_.strides[operand] == tile.columns);
  }
  bool is_whole_vectors(const Tile& tile, size_t operand) const {
    return is_dense(tile, operand) && tile.size() % widest_vector == 0;
  }

  const float* read(const Tile& tile, size_t operand, const std::byte* buffer, Spelled& spelled, float* slot,
                    void* spare) const {
    const DType dtype = dtypes_[operand - 1];
    const bool converts = dtype != DType::f32;
    const std::byte* first = buffer + tile.offsets[operand] * size_of(dtype);
    if (!converts && is_whole_vectors(tile, operand)) return reinterpret_cast<const float*>(first);
    if (spelled.first == first && spelled.size >= tile.size()) return slot;
    spelled = {first, tile.size()};
    const bool gathers = !converts || !is_dense(tile, operand);
    if (gathers)
      copy_matrix({first, rows_.strides[operand], columns_.strides[operand]}, {converts ? spare : slot, tile.columns},
                  tile.rows, tile.columns, size_of(dtype));
    if (converts) kernels_.to_floats(dtype, gathers ? spare : first, slot, tile.size());
    return slot;
  }

  void write(const Tile& tile, const float* result, std::byte* target, void* spare) const {
    const bool converts = formula_.dtype != DType::f32;
    if (converts) kernels_.from_floats(formula_.dtype, result, spare, tile.size());
    copy_matrix({converts ? static_cast<const void*>(spare) : result, tile.columns},
                {target, rows_.strides[0], columns_.strides[0]}, tile.rows, tile.columns, size_of(formula_.dtype));
  }

  Formula formula_;
  TermKernels kernels_;
  std::vector<int64_t> slots_;
  std::vector<DType> dtypes_;
  Loop matrices_;
  Loop::Axis columns_;
  Loop::Axis rows_;
  int64_t width_;
  int64_t height_;
  int64_t across_ = 1;
  int64_t per_matrix_ = 1;
};

}  // namespace

FormulaKernel plan_formula(const Formula& formula, std::span<const FormulaInput> inputs, const Layout& output, Isa isa,
                           int thread_limit) {
  return [tiles = Tiles(formula, inputs, output, isa),
          threads = threads_for(output.size(), elements_per_thread, thread_limit)](const std::byte* const* from,
                                                                                   std::byte* to) {
    parallel_ranges(tiles.count(), threads, [&](Range some) { tiles.run(from, to, some); });
  };
}

}  // namespace qfuse::kernels
