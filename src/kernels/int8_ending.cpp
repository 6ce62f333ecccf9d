#include "kernels/int8_ending.hpp"

#include <numeric>

#include "kernels/activated_bytes.hpp"
#include "kernels/row_ending.hpp"

namespace qfuse::kernels {

Int8Ending::Int8Ending(const Int8Weights& weights, Epilogue epilogue, Lanes lanes, Isa isa, PageHeap& heap)
    : epilogue_(std::move(epilogue)),
      finish_(weights.zero_point ? activated_bytes_for(epilogue_, isa) : nullptr),
      map_(weights.byte_map, isa),
      zero_point_(weights.zero_point),
      start_(lanes.start) {
  if (finish_ == nullptr) finish_ = activated_floats_for(epilogue_, isa);
  if (finish_ == nullptr) finish_ = finish_block_for(isa);
  if (lanes.channels.empty()) {
    lanes.channels.resize(start_.size());
    std::iota(lanes.channels.begin(), lanes.channels.end(), 0);
  }
  if (lanes.can_add || !epilogue_.has_addend())
    requantizer_ = Requantizer::fold(epilogue_, weights, lanes.channels, lanes.start, heap);
}

}  // namespace qfuse::kernels
