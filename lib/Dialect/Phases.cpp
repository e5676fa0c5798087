#include "qat/Dialect/Phases.h"

#include "qat/Dialect/ControlOps.h"
#include "qat/Dialect/Dialect.h"
#include "qat/Dialect/SizeOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr StringLiteral kPhaseNames[] = {
    "imported", "graph", "function", "integer", "kernels", "loops", "llvm"};

StringRef qat::getName(Phase phase) { return kPhaseNames[size_t(phase)]; }

std::optional<Phase> qat::parsePhase(StringRef name) {
  for (size_t index = 1; index < std::size(kPhaseNames); ++index)
    if (kPhaseNames[index] == name)
      return Phase(index);
  return std::nullopt;
}

Phase qat::getRecordedPhase(ModuleOp module) {
  auto name = module->getAttrOfType<StringAttr>(kPhaseAttr);
  return parsePhase(name ? name.getValue() : "").value_or(Phase::Imported);
}

void qat::forgetPhase(ModuleOp module) { module->removeAttr(kPhaseAttr); }

static InFlightDiagnostic refuse(Operation *op, StringRef attrName) {
  return emitError(op->getLoc(), "'") << attrName << "' ";
}

static LogicalResult verifyPhase(Operation *op, const PhaseVerifier *verifier) {
  auto module = dyn_cast<ModuleOp>(op);
  Phase phase = module ? getRecordedPhase(module) : Phase::Imported;
  if (phase == Phase::Imported)
    return refuse(op, kPhaseAttr)
           << "must be on a module, and be graph, function, integer, kernels, "
              "loops or llvm";
  if (!verifier)
    return success();
  // MLIR verifies an op's attributes before the op and what it holds.
  if (failed(op->getName().verifyInvariants(op)))
    return failure();
  for (Operation &child : module.getOps())
    if (failed(mlir::verify(&child)))
      return failure();
  return verifier->verify(module, phase);
}

static LogicalResult verifyStrings(Operation *op, NamedAttribute attr) {
  auto entries = dyn_cast<DictionaryAttr>(attr.getValue());
  if (!entries || llvm::any_of(entries, [](NamedAttribute entry) {
        return !isa<StringAttr>(entry.getValue());
      }))
    return refuse(op, attr.getName()) << "must be a dictionary of strings";
  return success();
}

/// Whether `batch` stacks any number of tensors of the type `sample`.
static bool isBatchOf(Type batch, Type sample) {
  auto tensor = dyn_cast<RankedTensorType>(sample);
  if (!tensor || tensor.getRank() == 0)
    return false;
  SmallVector<int64_t> shape(tensor.getShape());
  shape.front() = ShapedType::kDynamic;
  return batch == tensor.clone(shape);
}

static bool isBatchType(FunctionType batch, FunctionType sample) {
  auto isStatic = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape();
  };
  // An input is shared by all samples, or has one row for each.
  auto fitsInput = [](Type all, Type one) {
    return all == one ||
           (isBatchOf(all, one) && cast<ShapedType>(one).getDimSize(0) == 1);
  };
  return llvm::all_of(sample.getInputs(), isStatic) &&
         llvm::all_of(sample.getResults(), isStatic) &&
         batch.getInputs() != sample.getInputs() &&
         llvm::all_of_zip(batch.getInputs(), sample.getInputs(), fitsInput) &&
         llvm::all_of_zip(batch.getResults(), sample.getResults(), isBatchOf);
}

static LogicalResult verifyBatchType(Operation *op, Attribute value) {
  auto function = dyn_cast<func::FuncOp>(op);
  auto type = dyn_cast<TypeAttr>(value);
  auto batch = type ? dyn_cast<FunctionType>(type.getValue()) : nullptr;
  if (!function || !batch || !isBatchType(batch, function.getFunctionType()))
    return refuse(op, kBatchTypeAttr)
           << "must be the type of its function, with a dynamic first axis in "
              "every result and in the inputs of one row";
  return success();
}

static bool isPort(Attribute attr) {
  auto pair = dyn_cast<ArrayAttr>(attr);
  if (!pair || pair.size() < 2 || !isa<StringAttr>(pair[0]) ||
      (pair.size() > 2 &&
       pair.getValue().drop_front(2) !=
           ArrayRef<Attribute>(StringAttr::get(attr.getContext(), "bounded"))))
    return false;
  auto type = dyn_cast<TypeAttr>(pair[1]);
  auto tensor = type ? dyn_cast<RankedTensorType>(type.getValue()) : nullptr;
  return tensor && getScalarType(tensor.getElementType());
}

static bool isPortList(Attribute attr) {
  return isa<ArrayAttr>(attr) && llvm::all_of(cast<ArrayAttr>(attr), isPort);
}

static bool isFirstValue(Attribute port, Attribute value) {
  auto elements = dyn_cast<ElementsAttr>(value);
  return elements &&
         cast<ArrayAttr>(port)[1] == TypeAttr::get(elements.getType());
}

static bool isString(Attribute attr) { return isa<StringAttr>(attr); }

static bool isStringList(Attribute attr) {
  return isa<ArrayAttr>(attr) && llvm::all_of(cast<ArrayAttr>(attr), isString);
}

static bool isByteCount(Attribute attr) {
  auto number = dyn_cast<IntegerAttr>(attr);
  return number && number.getType().isSignlessInteger(64) &&
         number.getInt() >= 0;
}

static LogicalResult verifyEntryPoint(Operation *op, Attribute value) {
  struct Field {
    StringLiteral key;
    bool (*accepts)(Attribute);
    StringLiteral form;
  };
  static constexpr Field kFields[] = {
      {"inputs", isPortList, "a list of [name, tensor type]"},
      {"outputs", isPortList, "a list of [name, tensor type]"},
      {"messages", isStringList, "a list of strings"},
      {"triple", isString, "a string"},
      {"cpu", isString, "a string"},
      {"features", isString, "a string"},
      {"own_arena_bytes", isByteCount, "a number of bytes"},
      {"arena_bytes", isByteCount, "a number of bytes"},
      {"live_bytes", isByteCount, "a number of bytes"}};
  auto fields = dyn_cast<DictionaryAttr>(value);
  if (!fields || !isa<FunctionOpInterface>(op))
    return refuse(op, kEntryPointAttr) << "must be a dictionary on a function";
  for (const Field &field : kFields)
    if (Attribute attr = fields.get(field.key); !attr || !field.accepts(attr))
      return refuse(op, kEntryPointAttr)
             << "needs '" << field.key << "' as " << field.form;

  // Each tensor of the state is an input and an output.
  auto states = fields.getAs<ArrayAttr>("state");
  auto firsts = fields.getAs<ArrayAttr>("initial_state");
  if (states && (!isPortList(states) || !firsts ||
                 !llvm::all_of_zip(states, firsts, isFirstValue)))
    return refuse(op, kEntryPointAttr)
           << "needs 'initial_state' as a constant for each port of 'state'";
  // The team, the thread, the threads, the dynamic sizes and two arenas.
  constexpr size_t kLeadingArguments = 6;
  size_t arguments = kLeadingArguments + (states ? 2 * states.size() : 0) +
                     fields.getAs<ArrayAttr>("inputs").size() +
                     fields.getAs<ArrayAttr>("outputs").size();
  // Behind the C API, where it is private, the scratch memory may follow.
  if (auto function = dyn_cast<func::FuncOp>(op);
      function && function.getNumArguments() != arguments &&
      !(function.isPrivate() && function.getNumArguments() == arguments + 1))
    return refuse(op, kEntryPointAttr)
           << "describes a function of " << arguments << " arguments, not "
           << function.getNumArguments();
  return success();
}

LogicalResult QatDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attr) {
  StringRef name = attr.getName();
  if (name == kPhaseAttr)
    return verifyPhase(op, getRegisteredInterface<PhaseVerifier>());
  if (name == kSettingsAttr)
    return verifyStrings(op, attr);
  if (name == kMaxSizeAttr && !isByteCount(attr.getValue()))
    return refuse(op, kMaxSizeAttr) << "must be a size";
  if (name == kStateAttr)
    return verifyStateAttr(op, attr.getValue());
  if (name == kBatchTypeAttr)
    return verifyBatchType(op, attr.getValue());
  if (name == kEntryPointAttr)
    return verifyEntryPoint(op, attr.getValue());
  return success();
}
