// Walks the function, and chooses the encodings that the model does not give.

#include "Exporter.h"
#include "Simplify.h"
#include "qat/Dialect/Phases.h"
#include "qat/Dialect/QuantizerOps.h"
#include "qat/Quantization/Passes.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qat;
using namespace mlir::qat::litert;

/// A derived step may be so many times its tolerance, which is a bound on the
/// worst case.
static constexpr double kSlack = 2;
/// The ops between two quantizers are emitted by recursion.
static constexpr unsigned kMostDepth = 1000;

static constexpr StringLiteral kRangeAdvice =
    "quantize with --runtime=litert to place more quantizers, or with "
    "--activations=dynamic to keep floats";

void Exporter::refuse(const Twine &what) {
  if (!std::exchange(hasFailed, true))
    emitError(loc, "LiteRT cannot express " + what);
}

Id Exporter::refuse(const Twine &what, Shape shape, Encoding encoding) {
  refuse(what);
  return writer.addTensor(shape, encoding);
}

Id Exporter::refuseOp(Operation *op, Encoding encoding) {
  StringRef name = op->getName().stripDialect();
  if (auto unary = dyn_cast<UnaryOp>(op))
    name = stringifyEnum(unary.getKind());
  if (auto binary = dyn_cast<BinaryOp>(op))
    name = stringifyEnum(binary.getKind());
  if (auto reduction = dyn_cast<ReduceOp>(op))
    name = stringifyEnum(reduction.getKind());
  return refuse("'" + name + "' in " + getName(encoding.type),
                getShape(op->getResult(0)), encoding);
}

//===----------------------------------------------------------------------===//
// Encodings
//===----------------------------------------------------------------------===//

Target Exporter::choose(const Facts &known, Interval wanted, double tolerance,
                        Leniency leniency) {
  tolerance = std::max(tolerance, known.grain);
  if (known.natural)
    return {*known.natural, tolerance};
  auto fit = [&](Interval range, Precision precision) -> std::optional<Target> {
    if (!(range.getMagnitude() < 1e30))
      return std::nullopt;
    Encoding encoding = Encoding::covering(range, precision);
    bool isExcused =
        precision == Precision::Wide && leniency == Leniency::Lenient;
    if (encoding.scale > kSlack * tolerance && !isExcused)
      return std::nullopt;
    return Target{encoding, std::max<double>(tolerance, encoding.scale)};
  };
  // All the readers of a tensor can share the encoding of its whole range.
  std::optional<Target> chosen;
  if (known.isShared)
    chosen = fit(known.range, Precision::Narrow);
  Interval range = wanted.clamp(known.range);
  if (!chosen)
    chosen = fit(range, Precision::Narrow);
  if (!chosen && !keepsFloats)
    chosen = fit(range, Precision::Wide);
  if (!chosen && !keepsFloats && known.followsQuantizer)
    refuse("this in integers, as no range that is narrow enough follows from "
           "the quantizers; " +
           kRangeAdvice);
  return chosen.value_or(Target());
}

Precision Exporter::unify(ArrayRef<Target> targets, Value result) {
  Precision highest = Precision::Narrow;
  for (const Target &target : targets)
    highest = std::max(highest, target.getPrecision());
  if (highest == Precision::Float && !keepsFloats &&
      facts[result].followsQuantizer)
    refuse("this in integers, as an operand has no range; " + kRangeAdvice);
  return highest;
}

Id Exporter::emitThenApply(const Facts &known, const Form &form,
                           const Target &target, Emit emitPlain) {
  Form rest = form.simplify(target.encoding);
  if (rest.isNeutral())
    return clamp(emitPlain(target), rest.bounds);
  Target own;
  if (target.encoding.isQuantized() || known.natural)
    own = choose(known, rest.invert(target.encoding.getRange()),
                 target.tolerance / rest.getGain());
  if (!known.isRounded)
    own = own.raise(target.getPrecision());
  return apply(emitPlain(own), rest, target.encoding);
}

Id Exporter::getThenApply(Value value, const Form &form, const Target &target) {
  return emitThenApply(facts[value], form, target,
                       [&](const Target &own) { return get(value, own); });
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

Id Exporter::get(Value value, const Target &target) {
  for (Id tensor : emitted.lookup(value))
    if (writer.getEncoding(tensor) == target.encoding)
      return tensor;
  const Facts &known = facts[value];
  Id tensor;
  if (known.isRounded && target.encoding != known.natural)
    tensor = convert(get(value, Target::of(*known.natural)), target.encoding);
  else if (auto input = dyn_cast<BlockArgument>(value))
    tensor = readInput(input, target);
  else
    tensor = emit(value, Form(), target);
  // A clamp may still join the op of a tensor that has one reader.
  if (known.isShared || known.isRounded) {
    writer.seal();
    emitted[value].push_back(tensor);
  }
  return tensor;
}

Id Exporter::get(const Term &term, const Target &target) {
  Form form = term.form.simplify(target.encoding);
  Value value = term.value;
  if (form.isIdentity())
    return get(value, target);
  // Each reader may take its own copy only of what is cheap, or has no range.
  const Facts &known = facts[value];
  Operation *op = value.getDefiningOp();
  bool isCopied = isa_and_present<ConstantOp, DequantizeOp, CastOp>(op) ||
                  isAccumulator(value);
  if (!op || known.isRounded || (known.isShared && !isCopied))
    return getThenApply(value, form, target);
  return emit(value, form, target);
}

Id Exporter::emit(Value value, const Form &form, const Target &target) {
  Operation *op = value.getDefiningOp();
  auto named = op->getLoc()->findInstanceOf<NameLoc>();
  llvm::SaveAndRestore outerLoc(loc, op->getLoc());
  llvm::SaveAndRestore outerScope(
      writer.scope, named ? named.getName().getValue() : writer.scope);
  llvm::SaveAndRestore outerDepth(depth, depth + 1);
  if (hasFailed || depth > kMostDepth)
    return refuse("so many ops with no quantizer between them; " + kRangeAdvice,
                  getShape(value), target.encoding);
  return dispatch(op, form, target);
}

Id Exporter::dispatch(Operation *op, const Form &form, const Target &target) {
  Value result = op->getResult(0);
  const Facts &known = facts[result];
  if (op->hasTrait<Movement>())
    return emitMovement(op, form, target);
  if (!isReal(result))
    return emitPlain(op, target.encoding);
  if (isa<DequantizeOp>(op) || op->hasAttr(kRunTimeScaleAttr))
    return get({op->getOperand(0), form}, target);
  if (std::optional<Term> term = matchTerm(op)) {
    std::optional<Form> whole = form.after(term->form);
    return whole ? get({term->value, std::move(*whole)}, target)
                 : getThenApply(result, form, target);
  }
  if (Value logits = matchSoftmax(op))
    return emitSoftmax(logits, form, target);
  if (std::optional<Resize> resize = matchResize(op))
    return emitResize(result, *resize, form, target);
  if (known.source)
    return emitCurve(result, form, target);

  return TypeSwitch<Operation *, Id>(op)
      .Case([&](ConstantOp) {
        std::vector<double> values = getRealValues(result);
        for (auto [position, value] : llvm::enumerate(values))
          value = form.apply(value, int64_t(position));
        return writer.addConstant(
            target.encoding.encode(getShape(result), values), target.encoding);
      })
      .Case<QuantizeOp, FakeQuantOp>([&](Operation *) {
        return get({op->getOperand(0), Form::clamping(known.range)}, target);
      })
      .Case([&](RequantizeOp sum) {
        SmallVector<Term, 2> terms = getTerms(sum);
        if (terms.empty())
          return refuseOp(op, target.encoding);
        auto type =
            cast<quant::UniformQuantizedType>(sum.getType().getElementType());
        auto getValue = [&](int64_t level) {
          return double(level - type.getZeroPoint()) * type.getScale();
        };
        return emitSum(result, terms,
                       {getValue(sum.getLowest()), getValue(sum.getHighest())},
                       target);
      })
      .Case(
          [&](LayerInterface layer) { return emitLayer(layer, form, target); })
      .Case([&](LookupOp lookup) { return emitLookup(lookup, form, target); })
      .Case([&](ReduceOp each) { return emitReduction(each, form, target); })
      .Case([&](Pool2DOp pool) { return emitPool(pool, form, target); })
      .Default([&](Operation *) { return emitPointwise(op, form, target); });
}

//===----------------------------------------------------------------------===//
// The boundary
//===----------------------------------------------------------------------===//

Id Exporter::readInput(BlockArgument input, const Target &target) {
  Id tensor = inputs[input.getArgNumber()];
  if (!isReal(input))
    return tensor;
  if (!options.integerIO)
    return convert(tensor, target.encoding);
  // The first reader decides.
  bool isNarrow = target.getPrecision() == Precision::Narrow;
  if (isNarrow && !writer.getEncoding(tensor).isQuantized())
    writer.setEncoding(tensor, target.encoding);
  if (!isNarrow || writer.getEncoding(tensor) != target.encoding)
    return refuse("input '" + options.inputNames[input.getArgNumber()] +
                      "' in int8, as it has no single range of 8 bits; leave "
                      "out --integer-io",
                  getShape(input), target.encoding);
  return tensor;
}

void Exporter::addOutput(Value result, StringRef name) {
  loc = result.getLoc();
  writer.scope = name;
  const Facts &known = facts[result];
  bool isCurveOfLevels = known.source && facts[known.source].natural;
  Id tensor;
  if (!isReal(result)) {
    tensor = getPlain(result);
  } else if (options.integerIO) {
    if (!known.range.isFinite() || !(known.grain > 0 || isCurveOfLevels))
      return refuse("output '" + name +
                    "' in int8, as it has no quantizer; quantize with "
                    "--runtime=litert, or leave out --integer-io");
    tensor = get(result, Target::of(known.natural.value_or(Encoding::covering(
                             known.range, Precision::Narrow))));
  } else if (keepsFloats || !known.followsQuantizer) {
    tensor = get(result, Target());
  } else {
    // Without a grain, the range may be much wider than the values.
    double step = Encoding::covering(known.range, Precision::Wide).scale;
    tensor = convert(get(result, choose(known, {}, 16 * step)), Encoding());
  }
  if (!writer.canBeOutput(tensor))
    tensor = writer.add(Code::Reshape, {tensor, emitShapeOf(tensor)},
                        getShape(result), writer.getEncoding(tensor));
  writer.addOutput(name, tensor);
}

static bool isStorable(Value value) {
  if (value.getType().isIndex())
    return true;
  if (!isa<RankedTensorType>(value.getType()))
    return false;
  std::optional<ScalarType> type = getScalarType(getElementTypeOrSelf(value));
  return isReal(value) || (type && getElementCode(*type));
}

static bool hasUnroundedPort(ArrayAttr ports) {
  return ports &&
         llvm::any_of(ports.getAsRange<DictionaryAttr>(), [](auto port) {
           return port.contains(kUnroundedPortAttr);
         });
}

LogicalResult Exporter::checkFunction() {
  Block &body = function.front();
  for (Value input : body.getArguments())
    if (!isStorable(input))
      return emitError(loc, "LiteRT cannot express an input of the type ")
             << input.getType();
  if (llvm::none_of(
          body, llvm::IsaPred<QuantizeOp, FakeQuantOp, RequantizeOp, LookupOp>))
    return emitError(loc, "the model has no quantizers, and a .tflite file "
                          "from qat holds integers; quantize it first");
  for (Operation &op : body) {
    auto refuseHere = [&] {
      return emitError(op.getLoc(), "LiteRT cannot express ");
    };
    if (auto reason = op.getAttrOfType<StringAttr>(kStaysFloatAttr))
      return refuseHere() << "this layer in integers: " << reason.getValue();
    auto lookup = dyn_cast<LookupOp>(op);
    if (isa<BlockMatMulOp>(op) ||
        (lookup && getShape(lookup.getScales()).front() > 1))
      return refuseHere() << "a scale for each block of weights; quantize "
                             "without --block-size";
    keepsFloats |= op.hasAttr(kRunTimeScaleAttr);
  }
  keepsFloats |= hasUnroundedPort(function.getArgAttrsAttr()) ||
                 hasUnroundedPort(function.getResAttrsAttr());
  return success();
}

LogicalResult Exporter::run(raw_ostream &os) {
  if (!function.getBody().hasOneBlock())
    return emitError(loc, "LiteRT cannot express a function of several blocks");
  Block &body = function.front();
  if (failed(simplify(body)) || failed(checkFunction()) ||
      failed(facts.analyze(body)))
    return failure();

  auto getPlainEncoding = [](Value value) {
    return Encoding{*getScalarType(getElementTypeOrSelf(value))};
  };
  for (auto [input, name] :
       llvm::zip_equal(body.getArguments(), options.inputNames))
    inputs.push_back(writer.addInput(
        name, getShape(input),
        facts[input].natural.value_or(getPlainEncoding(input))));
  // In the model's order, so that no recursion goes past a quantizer.
  for (Operation &op : body)
    if (isa<QuantizeOp, RequantizeOp, FakeQuantOp>(op))
      if (const Facts &known = facts[op.getResult(0)]; known.isRounded)
        get(op.getResult(0), Target::of(*known.natural));
  for (auto [result, name] : llvm::zip_equal(
           body.getTerminator()->getOperands(), options.outputNames))
    addOutput(result, name);
  for (Id input : inputs)
    if (options.integerIO && writer.getEncoding(input) == Encoding())
      writer.setEncoding(input, {ScalarType::I8, 1});
  return hasFailed ? failure() : writer.write(os, function.getLoc());
}

LogicalResult qat::exportTfLite(func::FuncOp function,
                                const TfLiteOptions &options, raw_ostream &os) {
  return Exporter(function, options).run(os);
}
