#include "qat/TensorFlow/OpTable.h"

#include "NodeBuilder.h"

#include "qat/Dialect/Constants.h"
#include "qat/TensorFlow/ControlFlow.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/GlobPattern.h"

using namespace mlir;
using namespace mlir::qat;

static constexpr int64_t kMaxPorts = 1 << 16;

ArrayRef<const OpRow *> qat::getOpRows() {
  static const std::vector<const OpRow *> rows = [] {
    std::vector<const OpRow *> all;
    for (ArrayRef<OpRow> family :
         {getBitRows(), getControlRows(), getConvolutionRows(),
          getDiagonalRows(), getGatherRows(), getImageRows(), getIndexingRows(),
          getMathRows(), getMatrixRows(), getPixelRows(), getReductionRows(),
          getScanRows(), getScatterRows(), getSearchRows(), getShapeRows(),
          getComplexRows(), getDetectionRows(), getSpectralRows()})
      llvm::append_range(all, llvm::make_pointer_range(family));
    llvm::sort(all, [](auto *lhs, auto *rhs) { return lhs->name < rhs->name; });
    return all;
  }();
  return rows;
}

const OpRow *qat::lookupOp(StringRef opName) {
  ArrayRef<const OpRow *> rows = getOpRows();
  const auto *match = llvm::partition_point(
      rows, [&](const OpRow *row) { return row->name < opName; });
  return match != rows.end() && (*match)->name == opName ? *match : nullptr;
}

//===----------------------------------------------------------------------===//
// Outputs
//===----------------------------------------------------------------------===//

static Type parseDType(StringRef name, MLIRContext *context) {
  // The numbers of TensorFlow's DataType enum.
  int32_t number = llvm::StringSwitch<int32_t>(name)
                       .Case("float32", 1)
                       .Case("int32", 3)
                       .Case("uint8", 4)
                       .Case("string", 7)
                       .Case("complex64", 8)
                       .Case("int64", 9)
                       .Case("bool", 10)
                       .Case("quint8", 12)
                       .Case("qint32", 13)
                       .Case("resource", 20)
                       .Case("variant", 21)
                       .Case("uint64", 23)
                       .Default(0);
  return number ? getDType(context, number) : UnknownType::get(context);
}

static Attribute lookupAttr(DictionaryAttr attrs, StringRef key) {
  return attrs ? attrs.get(key) : Attribute();
}

static Type readDType(StringRef text, DictionaryAttr attrs,
                      MLIRContext *context) {
  bool reference = text.consume_back("&");
  Type dtype;
  if (text.consume_front("$")) {
    auto [key, fallback] = text.split('=');
    auto attr = dyn_cast_or_null<TypeAttr>(lookupAttr(attrs, key));
    dtype = attr ? attr.getValue() : parseDType(fallback, context);
  } else {
    dtype = parseDType(text, context);
  }
  return reference && !isa<RefType, UnknownType>(dtype)
             ? RefType::get(context, dtype)
             : dtype;
}

static LogicalResult readDTypes(StringRef text, DictionaryAttr attrs,
                                MLIRContext *context,
                                SmallVectorImpl<Type> &dtypes) {
  if (text.consume_front("[")) {
    auto list =
        dyn_cast_or_null<ArrayAttr>(lookupAttr(attrs, text.drop_back()));
    if (!list || !llvm::all_of(list, llvm::IsaPred<TypeAttr>))
      return failure();
    llvm::append_range(dtypes, list.getAsValueRange<TypeAttr>());
    return success();
  }
  auto [dtype, countKey] = text.split('*');
  int64_t count = 1;
  if (!countKey.empty()) {
    auto attr = dyn_cast_or_null<IntegerAttr>(lookupAttr(attrs, countKey));
    count = attr && attr.getType().isSignlessInteger(64) ? attr.getInt() : -1;
  }
  if (count < 0 || count > kMaxPorts)
    return failure();
  dtypes.assign(count, readDType(dtype, attrs, context));
  return success();
}

FailureOr<SmallVector<OpOutput>> qat::getOpOutputs(const OpRow &row,
                                                   DictionaryAttr attrs,
                                                   MLIRContext *context) {
  SmallVector<OpOutput> outputs;
  for (StringRef rest = row.outputs; !rest.empty();) {
    StringRef entry;
    std::tie(entry, rest) = rest.split(' ');
    auto [name, dtype] = entry.split(':');
    outputs.push_back({name, {}});
    if (failed(readDTypes(dtype, attrs, context, outputs.back().dtypes)))
      return failure();
  }
  return outputs;
}

//===----------------------------------------------------------------------===//
// Operands and roles
//===----------------------------------------------------------------------===//

bool qat::acceptsOperandCount(const OpRow &row, size_t count) {
  return row.operands.contains('*') ? count + 2 >= row.operands.size()
                                    : count == row.operands.size();
}

static const OpRow *lookupWellFormed(NodeOp node) {
  const OpRow *row = lookupOp(node.getOpName());
  return row && acceptsOperandCount(*row, node.getNumOperands()) ? row
                                                                 : nullptr;
}

namespace {
/// Ops that TensorFlow names by a rule, and adds to from release to release.
struct OpFamily {
  OpFamily(StringRef glob, NodeTrait traits)
      : names(llvm::cantFail(
            llvm::GlobPattern::create(glob, /*MaxSubPatterns=*/64))),
        traits(traits) {}

  llvm::GlobPattern names;
  NodeTrait traits;
};
} // namespace

static ArrayRef<OpFamily> getOpFamilies() {
  using enum NodeTrait;
  static const OpFamily families[] = {
      {"{,Stateless,Stateful}Random{Uniform,StandardNormal,Normal,Gamma,"
       "Poisson,Binomial,Crop,Get}*",
       Random},
      {"{*TruncatedNormal*,*Multinomial,RandomShuffle,RandomIndexShuffle,"
       "StatelessShuffle,StatefulUniform*,StatefulStandardNormal*}",
       Random},
      {"_Arg", Argument},
      {kNextStateOp, NextIteration},
      {"Assign*", WritesVariable},
      {"{,Resource}{CountUpTo,StridedSliceAssign}", WritesVariable},
      {"{,Resource}Scatter{,Nd}{Update,Add,Sub,Mul,Div,Min,Max}",
       WritesVariable},
      {"{,Resource}{,Sparse}Apply*", WritesVariable | Optimizes},
      {"LookupTable{Insert,Remove,Import}{,V2}", WritesContainer},
      {"Queue{Enqueue,EnqueueMany,Close}{,V2}", WritesContainer},
      {"{,Resource,Sparse}Accumulator{ApplyGradient,SetGlobalStep}",
       WritesContainer},
      {"Save{,V2,Slices}", Saves},
      {"Restore{,V2,Slice}", Restores},
      {"*Summary{,V2}", Summary},
  };
  return families;
}

bool qat::hasTrait(StringRef opName, NodeTrait traits) {
  const OpRow *row = lookupOp(opName);
  return (row && bool(row->traits & traits)) ||
         llvm::any_of(getOpFamilies(), [&](const OpFamily &family) {
           return bool(family.traits & traits) && family.names.match(opName);
         });
}

bool qat::hasTrait(Operation *op, NodeTrait traits) {
  auto node = dyn_cast_or_null<NodeOp>(op);
  return node && hasTrait(node.getOpName(), traits);
}

NodeOp qat::matchTrait(Value tensor, NodeTrait traits) {
  NodeOp node = tensor ? tensor.getDefiningOp<NodeOp>() : nullptr;
  return hasTrait(node, traits) && tensor == node.getResult(0) &&
                 lookupWellFormed(node)
             ? node
             : nullptr;
}

OpRole qat::getRole(NodeOp node) {
  const OpRow *row = lookupWellFormed(node);
  return row ? row->role : OpRole::Other;
}

SmallVector<unsigned> qat::getDataOperands(NodeOp node) {
  const OpRow *row = lookupWellFormed(node);
  if (!row)
    return {};
  std::string letters = row->operands.str();
  if (size_t star = letters.find('*'); star != std::string::npos)
    letters.replace(star - 1, 2, node.getNumOperands() + 2 - letters.size(),
                    letters[star - 1]);
  SmallVector<unsigned> positions;
  for (auto [position, letter] : llvm::enumerate(letters))
    if (letter == 'd')
      positions.push_back(position);
  return positions;
}

std::optional<LayerWeights> qat::getLayerWeights(NodeOp node) {
  const OpRow *row = lookupWellFormed(node);
  if (!row || row->role != OpRole::Layer)
    return std::nullopt;
  unsigned operand = row->operands.find('w');
  if (hasTrait(node, NodeTrait::Depthwise))
    return LayerWeights{operand, -2, 2};
  auto isSet = [&](StringRef key) {
    auto flag = node.lookup<BoolAttr>(key);
    return flag && flag.getValue();
  };
  bool transposed = hasTrait(node, NodeTrait::Transposed) ||
                    isSet("transpose_b") || isSet("adj_y");
  return LayerWeights{operand, transposed ? -2 : -1};
}

bool qat::isChannelsFirst(NodeOp node) {
  auto format = node.lookup<StringAttr>("data_format");
  return format && format.getValue().starts_with("NC");
}

bool qat::isAnyOf(Operation *op, ArrayRef<StringRef> opNames) {
  auto node = dyn_cast_or_null<NodeOp>(op);
  return node && llvm::is_contained(opNames, node.getOpName());
}

StringRef qat::getOpDisplayName(Operation *op) {
  auto node = dyn_cast<NodeOp>(op);
  return node ? node.getOpName() : op->getName().getStringRef();
}
