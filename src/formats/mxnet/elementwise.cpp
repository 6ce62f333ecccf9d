#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations elementwise_translations() { return {}; }

}  // namespace qfuse::mxnet
