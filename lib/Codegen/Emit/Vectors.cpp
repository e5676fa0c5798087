// Vectors and memory.

#include "Emit/Emitter.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qat;

Type qat::getStorageType(MLIRContext *context, ScalarType type) {
  if (type == ScalarType::F32 || type == ScalarType::F64)
    return getElementType(context, type);
  return IntegerType::get(context, getByteSize(type) * 8);
}

ScalarType qat::getScalarTypeOf(Value tensor) {
  return *getScalarType(getElementTypeOrSelf(tensor));
}

bool qat::isUnsigned(ScalarType type) {
  return type == ScalarType::Bool || (type >= ScalarType::U8 && !isFloat(type));
}

int64_t qat::getLaneCount(Value value) {
  auto type = dyn_cast<VectorType>(value.getType());
  return type ? type.getNumElements() : 1;
}

Value Emitter::callIntrinsic(const Twine &name, Type resultType,
                             ValueRange operands) {
  return emit<LLVM::CallIntrinsicOp>(resultType, getStringAttr("llvm." + name),
                                     operands);
}

Type Emitter::getVectorType(Type element, int64_t lanes) {
  return lanes == 1 ? element : VectorType::get(lanes, element);
}

Type Emitter::getTypeLike(Value like, Type element) {
  return getVectorType(element, getLaneCount(like));
}

static Value emitSplatConstant(Emitter &e, Type type, TypedAttr scalar) {
  if (auto vector = dyn_cast<VectorType>(type))
    scalar = DenseElementsAttr::get(vector, ArrayRef<Attribute>(scalar));
  return e.emit<arith::ConstantOp>(scalar);
}

Value Emitter::getInt(Type type, int64_t value) {
  Type element = getElementTypeOrSelf(type);
  APInt bits = APInt(64, value).trunc(element.getIntOrFloatBitWidth());
  return emitSplatConstant(*this, type, getIntegerAttr(element, bits));
}

Value Emitter::getFloat(Type type, double value) {
  return emitSplatConstant(*this, type,
                           getFloatAttr(getElementTypeOrSelf(type), value));
}

Value Emitter::splat(Value scalar, int64_t lanes) {
  if (lanes == 1)
    return scalar;
  return emit<vector::BroadcastOp>(getVectorType(scalar.getType(), lanes),
                                   scalar);
}

Value Emitter::shuffle(Value first, Value second, int64_t lanes,
                       function_ref<int64_t(int64_t)> pick) {
  return emit<vector::ShuffleOp>(
      first, second, llvm::map_to_vector(llvm::seq<int64_t>(lanes), pick));
}

Value Emitter::slice(Value vector, int64_t first, int64_t lanes) {
  int64_t available = getLaneCount(vector);
  if (first == 0 && lanes == available)
    return vector;
  if (available == 1)
    return splat(vector, lanes);
  if (lanes == 1)
    return emit<vector::ExtractOp>(vector, first);
  return shuffle(vector, vector, lanes, [&](int64_t lane) {
    return first + lane < available ? first + lane
                                    : vector::ShuffleOp::kPoisonIndex;
  });
}

Value Emitter::settle(Value vector) {
  return getLaneCount(vector) == 1 ? vector : emit<LLVM::FreezeOp>(vector);
}

Value Emitter::concat(ArrayRef<Value> vectors) {
  if (vectors.size() == 1)
    return vectors.front();
  size_t half = llvm::PowerOf2Ceil(vectors.size()) / 2;
  Value low = concat(vectors.take_front(half));
  Value high = slice(concat(vectors.drop_front(half)), 0, getLaneCount(low));
  return shuffle(low, high, vectors.size() * getLaneCount(vectors.front()),
                 [](int64_t lane) { return lane; });
}

Value Emitter::bitcast(Value vector, Type element) {
  unsigned from = getElementTypeOrSelf(vector).getIntOrFloatBitWidth();
  unsigned to = element.getIntOrFloatBitWidth();
  if (from == to)
    return createOrFold<arith::BitcastOp>(getTypeLike(vector, element), vector);
  int64_t lanes = getLaneCount(vector) * from / to;
  Value cast = emit<vector::BitCastOp>(VectorType::get(lanes, element), vector);
  return lanes == 1 ? emit<vector::ExtractOp>(cast, 0) : cast;
}

Value Emitter::getMask(const Lanes &lanes) {
  auto type = VectorType::get(lanes.width, getI1Type());
  if (lanes.active.isStatic()) {
    SmallVector<bool> flags(lanes.active.getStatic(), true);
    flags.resize(lanes.width, false);
    return emit<arith::ConstantOp>(DenseElementsAttr::get(type, flags));
  }
  // Bytes number the lanes, so that one comparison covers them all.
  auto numbers = llvm::to_vector_of<uint8_t>(llvm::seq<int64_t>(lanes.width));
  Value positions = emit<arith::ConstantOp>(
      DenseElementsAttr::get(type.clone(getI8Type()), ArrayRef(numbers)));
  Value limit =
      emit<arith::IndexCastOp>(getI8Type(), materialize(lanes.active));
  return emit<arith::CmpIOp>(arith::CmpIPredicate::slt, positions,
                             splat(limit, lanes.width));
}

Value Emitter::resize(Value integers, unsigned bits, bool isUnsigned) {
  unsigned from = getElementTypeOrSelf(integers).getIntOrFloatBitWidth();
  Type type = getTypeLike(integers, getIntegerType(bits));
  if (from == bits)
    return integers;
  if (from > bits)
    return emit<arith::TruncIOp>(type, integers);
  return isUnsigned ? emit<arith::ExtUIOp>(type, integers)
                    : emit<arith::ExtSIOp>(type, integers);
}

/// The offsets of lanes that lie `stride` apart.
static Value getLaneOffsets(Emitter &e, int64_t width, const Index &stride) {
  Value steps = e.emit<arith::ConstantOp>(DenseElementsAttr::get(
      VectorType::get(width, e.getIndexType()),
      ArrayRef(llvm::to_vector(llvm::seq<int64_t>(width)))));
  return e.emit<arith::MulIOp>(steps, e.splat(e.materialize(stride), width));
}

/// Helium has gathers and scatters, but where LLVM 22 uses them it can get the
/// trips of the loop around them wrong.
static bool goesLaneByLane(const TargetInfo &target, const Index &stride) {
  return stride != 1 && target.hasLittleMemory;
}

/// A static number of lanes needs no mask at run time.
static bool needsSeveralMasks(Emitter &e, const Lanes &lanes) {
  return !lanes.active.isStatic() &&
         lanes.width > e.instructions.getWidestMask();
}

/// The part of `lanes` that one mask covers, from lane `first` on.
static Lanes getMaskedPart(Emitter &e, const Lanes &lanes, int64_t first) {
  int64_t width = e.instructions.getWidestMask();
  return {width, (lanes.active - first).max(0).min(width)};
}

Value Emitter::load(const Buffer &buffer, const Index &offset,
                    const Lanes &lanes, const Index &stride) {
  Value position = materialize(offset);
  if (stride == 0 || lanes.active == 1)
    return splat(emit<memref::LoadOp>(buffer.memref, position), lanes.width);

  // LLVM loads a long vector of an odd length one element at a time.
  int64_t piece = lanes.width & -lanes.width;
  if (stride == 1 && piece != lanes.width &&
      piece * buffer.getElementBytes() >= 16 &&
      (lanes.isFull() ||
       (buffer.padded && lanes.width * buffer.getElementBytes() <=
                             Buffer::getPadding(target)))) {
    SmallVector<Value> pieces;
    for (int64_t first = 0; first < lanes.width; first += piece)
      pieces.push_back(load(buffer, offset + first, piece));
    return concat(pieces);
  }

  auto type = VectorType::get(lanes.width, buffer.getElementType());
  if (goesLaneByLane(target, stride)) {
    Values elements;
    for (int64_t lane = 0; lane < lanes.width; ++lane)
      elements.append(choose(
          isWithin(lane, lanes.active), type.getElementType(),
          [&] { return Values{load(buffer, offset + stride * lane, 1)}; },
          [&] {
            return Values{
                emit<arith::ConstantOp>(getZeroAttr(type.getElementType()))};
          }));
    return emit<vector::FromElementsOp>(type, elements);
  }
  bool mayReadAll =
      buffer.padded && stride == 1 &&
      lanes.width * buffer.getElementBytes() <= Buffer::getPadding(target);
  if (!mayReadAll && needsSeveralMasks(*this, lanes)) {
    Values parts;
    for (int64_t first = 0; first < lanes.width;
         first += instructions.getWidestMask())
      parts.push_back(load({buffer.memref}, offset + stride * first,
                           getMaskedPart(*this, lanes, first), stride));
    return slice(concat(parts), 0, lanes.width);
  }
  auto zeros = [&] { return emit<arith::ConstantOp>(getZeroAttr(type)); };
  if (stride != 1) {
    Value offsets = getLaneOffsets(*this, lanes.width, stride);
    Value mask = getMask(lanes);
    return emit<vector::GatherOp>(type, buffer.memref, position, offsets, mask,
                                  zeros());
  }
  if (lanes.isFull() || mayReadAll)
    return emit<vector::LoadOp>(type, buffer.memref, position);
  if (lanes.active.isStatic() && !instructions.hasMasks())
    return slice(load(buffer, offset, lanes.active.getStatic()), 0,
                 lanes.width);
  Value mask = getMask(lanes);
  return emit<vector::MaskedLoadOp>(type, buffer.memref, position, mask,
                                    zeros());
}

void Emitter::store(Value value, const Buffer &buffer, const Index &offset,
                    const Lanes &lanes, const Index &stride) {
  Value position = materialize(offset);
  if (lanes.active == 1) {
    memref::StoreOp::create(*this, slice(value, 0, 1), buffer.memref, position);
  } else if (needsSeveralMasks(*this, lanes)) {
    int64_t width = instructions.getWidestMask();
    for (int64_t first = 0; first < lanes.width; first += width)
      store(slice(value, first, width), buffer, offset + stride * first,
            getMaskedPart(*this, lanes, first), stride);
  } else if (goesLaneByLane(target, stride)) {
    for (int64_t lane = 0; lane < lanes.width; ++lane)
      branch(isWithin(lane, lanes.active), [&] {
        store(slice(value, lane, 1), buffer, offset + stride * lane, 1);
      });
  } else if (stride != 1) {
    Value offsets = getLaneOffsets(*this, lanes.width, stride);
    vector::ScatterOp::create(*this, Type(), buffer.memref, position, offsets,
                              getMask(lanes), value);
  } else if (lanes.isFull() ||
             (lanes.active.isStatic() &&
              (!instructions.hasMasks() ||
               llvm::isPowerOf2_64(lanes.active.getStatic())))) {
    vector::StoreOp::create(*this, slice(value, 0, lanes.active.getStatic()),
                            buffer.memref, position);
  } else {
    vector::MaskedStoreOp::create(*this, buffer.memref, position,
                                  getMask(lanes), value);
  }
}

void Emitter::prefetchAhead(const Buffer &buffer, const Index &offset,
                            int64_t count) {
  constexpr int64_t kDistanceBytes = 4096;
  int64_t bytes = buffer.getElementBytes();
  for (int64_t line = 0; line < count * bytes; line += kLineBytes)
    memref::PrefetchOp::create(
        *this, buffer.memref,
        materialize(offset + (kDistanceBytes + line) / bytes),
        /*isWrite=*/false, /*localityHint=*/3, /*isDataCache=*/true);
}

void Emitter::stream(Value vector, const Buffer &buffer, const Index &offset) {
  vector::StoreOp::create(*this, vector, buffer.memref, materialize(offset),
                          /*nontemporal=*/true,
                          llvm::MaybeAlign(target.vectorBytes));
}

Index Emitter::getAddress(const Buffer &buffer, const Index &offset) {
  Index start(*this,
              emit<memref::ExtractAlignedPointerAsIndexOp>(buffer.memref));
  return start + offset * buffer.getElementBytes();
}

Buffer Emitter::allocateScratch(Type element, int64_t count) {
  count += Buffer::getPadding(target) * 8 / element.getIntOrFloatBitWidth();
  return {emit<memref::AllocaOp>(MemRefType::get(count, element),
                                 getI64IntegerAttr(Tensor::kAlignment)),
          /*padded=*/true};
}

Buffer Emitter::getWindow(const Buffer &buffer, const Index &offset) {
  auto type = MemRefType::get(
      ShapedType::kDynamic, buffer.getElementType(),
      StridedLayoutAttr::get(getContext(), ShapedType::kDynamic, {1}));
  OpFoldResult start = materialize(offset);
  OpFoldResult size = emit<memref::DimOp>(buffer.memref, 0);
  OpFoldResult stride = getIndexAttr(1);
  return {emit<memref::ReinterpretCastOp>(type, buffer.memref, start,
                                          ArrayRef(size), ArrayRef(stride)),
          buffer.padded};
}
