#pragma once

#include "formats/mxnet/builder.hpp"

// The steps of non-maximum suppression, on rows (batch, count, width). Every size follows from the inputs' sizes.
namespace qfuse::mxnet {

/// The rows with the highest scores (batch, count), in falling order: `limit` of them at most, if that is positive.
/// Equal scores keep their order.
Value* best_rows(Builder& b, Value* rows, Value* scores, int64_t limit);

/// Which of the `valid` boxes, which are corners in falling order of score, overlap no earlier survivor of their class
/// by more than `threshold`. Without `classes`, all are of one.
Value* survivors(Builder& b, Value* boxes, Value* classes, Value* valid, float threshold);

/// The rows that are `kept`, in their order, and then rows of -1.
Value* compacted(Builder& b, Value* rows, Value* kept);

}  // namespace qfuse::mxnet
