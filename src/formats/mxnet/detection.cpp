#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations detection_translations() { return {}; }

}  // namespace qfuse::mxnet
