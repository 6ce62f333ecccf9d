#include "formats/mxnet/translations.hpp"

namespace qfuse::mxnet {

Translations image_translations() { return {}; }

}  // namespace qfuse::mxnet
