#include "qat/Quantization/CalibrationModel.h"

using namespace mlir;
using namespace mlir::qat;

std::unique_ptr<CalibrationModel>
CalibrationModel::clone(IRMapping &mapping) const {
  std::unique_ptr<CalibrationModel> copy = wrap(op->clone(mapping));
  copy->owner = ModuleOp::create(getLoc());
  copy->owner->push_back(copy->op);
  return copy;
}

void CalibrationModel::take(CalibrationModel &clone) {
  op->getRegion(0).takeBody(clone.op->getRegion(0));
  op->setAttrs(clone.op->getAttrDictionary());
}
