#pragma once

#include <cstdio>
#include <memory>

#include "quantize/quantize.hpp"

namespace qfuse {

/// Makes a stream that is read once readable again. Past the first few samples, their elements wait in a temporary file
/// without a name, so memory does not grow with their number.
class KeptSamples {
 public:
  /// Without `keeps`, only the first replay has samples.
  KeptSamples(SampleStream source, bool keeps) : source_(std::move(source)), keeps_(keeps) {}

  /// It refers to this object, and must be read to its end before the next.
  SampleStream replay();

 private:
  struct Description {
    DType dtype;
    Shape shape;
  };
  struct Closer {
    void operator()(std::FILE* file) const;
  };

  void keep(const Sample& sample);
  Sample read(const std::vector<Description>& descriptions);

  SampleStream source_;
  bool keeps_;
  bool is_spent_ = false;
  std::vector<Sample> in_memory_;
  std::vector<std::vector<Description>> in_file_;
  std::unique_ptr<std::FILE, Closer> file_;
};

}  // namespace qfuse
