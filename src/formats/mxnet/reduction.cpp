#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations reduction_translations() { return {}; }

}  // namespace qfuse::mxnet
