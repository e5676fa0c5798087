#include "qat/Dialect/Phases.h"
#include "qat/Quantization/Placement/FullScheme.h"
#include "qat/Transforms/Freeze.h"
#include "qat/Transforms/Passes.h"
#include "qat/Transforms/Rewrite.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::qat {
#define GEN_PASS_DEF_INSERTFAKEQUANTPASS
#include "qat/Transforms/Passes.h.inc"
} // namespace mlir::qat

using namespace mlir;
using namespace mlir::qat;

namespace {

struct InsertFakeQuantPass
    : qat::impl::InsertFakeQuantPassBase<InsertFakeQuantPass> {
  using Base::Base;

  llvm::Expected<Widths> getWidths();
  llvm::Expected<RewriteOptions> getOptions();
  LogicalResult insert(Operation *model, const RewriteOptions &options);
  void runOnOperation() override;
};

} // namespace

llvm::Expected<Widths> InsertFakeQuantPass::getWidths() {
  auto choose = [&](const Option<int> &bits) -> unsigned {
    return bits != 0 ? bits : numBits;
  };
  Widths widths{choose(weightBits), choose(activationBits), unsigned(edgeBits)};
  widths.forLiteRt = forLiteRt;
  if (!widthsFile.empty())
    if (llvm::Error error = readWidthRules(widthsFile).moveInto(widths.rules))
      return error;
  for (const std::string &text : layerWidths)
    if (llvm::Error error =
            WidthRule::parse(text).moveInto(widths.rules.emplace_back()))
      return error;
  return widths;
}

llvm::Expected<RewriteOptions> InsertFakeQuantPass::getOptions() {
  std::optional<Scheme> known = parseScheme(scheme);
  if (!known)
    return llvm::createStringError("unknown scheme '" + scheme +
                                   "'; expected full, inputs or layers");
  if (mode != "train" && mode != "eval" &&
      (mode != "calibrate" || known != Scheme::Full))
    return llvm::createStringError(
        "unknown mode '" + mode +
        "'; expected train, eval or, for scheme full, calibrate");
  RewriteOptions options{.scheme = *known,
                         .training = mode == "train",
                         .quantOp = quantOp,
                         .symmetric = symmetric,
                         .delay = quantDelay};
  if (freezeBnDelay != 0)
    options.freezeDelay = freezeBnDelay;
  if (!scope.empty())
    options.scope = (StringRef(scope).rtrim('/') + "/").str();
  if (llvm::Error error = getWidths().moveInto(options.widths))
    return error;
  if (llvm::Error error = options.verify())
    return error;
  return options;
}

LogicalResult InsertFakeQuantPass::insert(Operation *model,
                                          const RewriteOptions &options) {
  auto graph = dyn_cast<GraphOp>(model);
  if (graph && !outputs.empty())
    graph.setOutputsAttr(
        Builder(graph).getStrArrayAttr(llvm::to_vector_of<StringRef>(outputs)));
  if (graph && mode != "calibrate" && !live)
    return insertTrainingQuantizers(graph, options);
  if (graph && failed(inlineCalls(graph)))
    return failure();
  if (options.scheme != Scheme::Full)
    return emitError(model->getLoc(),
                     "only scheme 'full' serves functions and live models");
  if (!model->getRegion(0).hasOneBlock())
    return emitError(model->getLoc(), "expected a function of one block");

  FullSchemeOptions full{options.widths, RangeMode::Calibrate};
  if (mode != "calibrate")
    full.mode = options.training ? RangeMode::Train : RangeMode::Eval;
  if (options.delay > 0)
    full.delay = options.delay;
  if (live) {
    full.resource = full.measuresWeights = true;
    full.decay = 0.99;
  }
  Block &body = model->getRegion(0).front();
  FailureOr<PlacementPlan> plan = planFullScheme(body, full);
  if (failed(plan))
    return failure();
  reportFloatOps(*plan);
  applyPlan(body, *plan);
  return success();
}

void InsertFakeQuantPass::runOnOperation() {
  llvm::Expected<RewriteOptions> options = getOptions();
  if (!options) {
    emitError(getOperation().getLoc(), toString(options.takeError()));
    return signalPassFailure();
  }
  forgetPhase(getOperation());
  for (Operation &op : *getOperation().getBody())
    if (isa<GraphOp, FunctionOpInterface>(op) && !op.getRegion(0).empty() &&
        failed(insert(&op, *options)))
      return signalPassFailure();
}
