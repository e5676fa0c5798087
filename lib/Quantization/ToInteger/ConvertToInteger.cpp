// Rewrites the regions between quantizers to integer ops.

#include "IntegerConverter.h"
#include "qat/Dialect/ControlOps.h"
#include "qat/Quantization/Passes.h"

namespace mlir::qat {
#define GEN_PASS_DEF_CONVERTTOINTEGERPASS
#include "qat/Quantization/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

/// Fails on a port that calibration has left without a quantizer.
static LogicalResult verifyRounded(func::FuncOp function, ArrayAttr ports,
                                   StringRef side) {
  if (!ports)
    return success();
  for (DictionaryAttr port : ports.getAsRange<DictionaryAttr>()) {
    if (!port.contains(kUnroundedPortAttr))
      continue;
    auto name = port.getAs<StringAttr>(QatDialect::kTensorNameAttr);
    return emitError(function.getLoc(), "--integer-io needs a quantizer on ")
           << side << " '" << (name ? name.getValue() : "")
           << "', which was left unrounded; quantize with "
              "--activations=static to keep one";
  }
  return success();
}

/// Makes the function take and give levels where it would convert them.
static void exposeLevels(func::FuncOp function) {
  Block &body = function.front();
  unsigned states = countStates(function);
  for (BlockArgument argument : body.getArguments().drop_back(states)) {
    auto users =
        llvm::filter_to_vector(argument.getUsers(), [](Operation *user) {
          return user->getNumResults() != 1 ||
                 !user->getResult(0).getType().isIndex();
        });
    if (users.size() != 1 || !isa<QuantizeOp>(users.front()) ||
        users.front()->getBlock() != &body)
      continue;
    argument.setType(users.front()->getResult(0).getType());
    users.front()->getResult(0).replaceAllUsesWith(argument);
  }
  for (OpOperand &result :
       body.getTerminator()->getOpOperands().drop_back(states))
    if (auto dequantize = result.get().getDefiningOp<DequantizeOp>())
      result.set(dequantize.getInput());
  eraseDeadOps(body);
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

namespace {
struct ConvertToIntegerPass
    : qat::impl::ConvertToIntegerPassBase<ConvertToIntegerPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!function.getBody().hasOneBlock())
        continue;
      if (integerIO && (failed(verifyRounded(
                            function, function.getArgAttrsAttr(), "input")) ||
                        failed(verifyRounded(
                            function, function.getResAttrsAttr(), "output"))))
        return signalPassFailure();
      IntegerConverter(function).run();
      if (integerIO)
        exposeLevels(function);
    }
  }
};
} // namespace
