// Index arithmetic and control flow.

#include "Emit/Emitter.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qat;

Index::Index(Emitter &emitter, Value value) : emitter(&emitter) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    coefficient = *constant;
  else
    factors.push_back(value);
}

template <typename OpT>
Index Index::emit(const Index &other) const {
  Emitter &e = *(isStatic() ? other.emitter : emitter);
  Value lhs = e.materialize(*this);
  return {e, e.emit<OpT>(lhs, e.materialize(other))};
}

Index Index::operator+(const Index &other) const {
  if (isStatic() && other.isStatic())
    return coefficient + other.coefficient;
  if (*this == 0 || other == 0)
    return *this == 0 ? other : *this;
  return emit<arith::AddIOp>(other);
}

Index Index::operator*(const Index &other) const {
  Index product(coefficient * other.coefficient);
  if (product.coefficient == 0)
    return product;
  product.emitter = isStatic() ? other.emitter : emitter;
  product.factors = factors;
  product.factors.append(other.factors);
  return product;
}

Index Index::operator/(const Index &other) const {
  if (other == 1 || other == 0)
    return *this;
  if (isStatic() && other.isStatic())
    return coefficient / other.coefficient;
  return emit<arith::DivUIOp>(other);
}

Index Index::operator%(const Index &other) const {
  if (other == 1 || other == 0)
    return 0;
  if (isStatic() && other.isStatic())
    return coefficient % other.coefficient;
  return emit<arith::RemUIOp>(other);
}

Index Index::min(const Index &other) const {
  if (isStatic() && other.isStatic())
    return std::min(coefficient, other.coefficient);
  return emit<arith::MinSIOp>(other);
}

Index Index::max(const Index &other) const {
  if (isStatic() && other.isStatic())
    return std::max(coefficient, other.coefficient);
  return emit<arith::MaxSIOp>(other);
}

Index qat::getProduct(ArrayRef<Index> factors) {
  Index product = 1;
  for (const Index &factor : factors)
    product = product * factor;
  return product;
}

Value Emitter::materialize(const Index &index) {
  Value product;
  if (index.isStatic() || index.coefficient != 1)
    product = emit<arith::ConstantIndexOp>(index.coefficient);
  for (Value factor : index.factors)
    product = product ? emit<arith::MulIOp>(factor, product) : factor;
  return product;
}

Index Emitter::toIndex(Value integer) {
  if (target.getSizeBits() == 32 &&
      integer.getType().getIntOrFloatBitWidth() >= 32) {
    Type type = integer.getType();
    integer = emit<arith::MinSIOp>(integer, getInt(type, kNarrowSizeLimit));
    integer = emit<arith::MaxSIOp>(integer, getInt(type, -kNarrowSizeLimit));
  }
  return {*this, emit<arith::IndexCastOp>(getIndexType(), integer)};
}

Value Emitter::compare(arith::CmpIPredicate predicate, const Index &lhs,
                       const Index &rhs) {
  Value left = materialize(lhs);
  return createOrFold<arith::CmpIOp>(predicate, left, materialize(rhs));
}

Value Emitter::isWithin(const Index &index, const Index &size) {
  return compare(arith::CmpIPredicate::ult, index, size);
}

Index Emitter::select(Value condition, const Index &onTrue,
                      const Index &onFalse) {
  Value first = materialize(onTrue);
  return {*this, createOrFold<arith::SelectOp>(condition, first,
                                               materialize(onFalse))};
}

SmallVector<Index> Emitter::delinearize(Index position, ArrayRef<Index> sizes) {
  SmallVector<Index> coordinates(sizes.size());
  for (size_t axis = sizes.size(); axis > 1; --axis) {
    coordinates[axis - 1] = position % sizes[axis - 1];
    position = position / sizes[axis - 1];
  }
  if (!sizes.empty() && sizes.front() != 1)
    coordinates.front() = position;
  return coordinates;
}

/// The map and operand that make `bound` the bound of an affine loop.
static std::optional<std::pair<AffineMap, SmallVector<Value>>>
getAffineBound(Emitter &e, const Index &bound) {
  if (bound.isStatic())
    return {{e.getConstantAffineMap(bound.getStatic()), {}}};
  Value value = e.materialize(bound);
  if (affine::isValidSymbol(value))
    return {{e.getSymbolIdentityMap(), {value}}};
  if (affine::isValidDim(value))
    return {{e.getDimIdentityMap(), {value}}};
  return std::nullopt;
}

Emitter::Values Emitter::loop(const Index &begin, const Index &end,
                              int64_t step, ValueRange initial,
                              function_ref<Values(Index, ValueRange)> body) {
  if (begin.isStatic() && end.isStatic() &&
      end.getStatic() - begin.getStatic() <= step)
    return end.getStatic() > begin.getStatic() ? body(begin, initial)
                                               : Values(initial);

  auto lower = getAffineBound(*this, begin);
  auto upper = getAffineBound(*this, end);
  auto noBody = [](OpBuilder &, Location, Value, ValueRange) {};
  Operation *op = nullptr;
  if (lower && upper) {
    op = affine::AffineForOp::create(*this, lower->second, lower->first,
                                     upper->second, upper->first, step, initial,
                                     noBody);
  } else {
    Value first = materialize(begin), last = materialize(end);
    op = scf::ForOp::create(*this, first, last, materialize(step), initial,
                            noBody);
  }

  InsertionGuard guard(*this);
  Block &block = op->getRegion(0).front();
  setInsertionPointToEnd(&block);
  Values next =
      body({*this, block.getArgument(0)}, block.getArguments().drop_front());
  if (isa<scf::ForOp>(op))
    scf::YieldOp::create(*this, next);
  else
    affine::AffineYieldOp::create(*this, next);
  return op->getResults();
}

void Emitter::loop(const Index &begin, const Index &end, int64_t step,
                   function_ref<void(Index)> body) {
  loop(begin, end, step, {}, [&](const Index &position, ValueRange) {
    body(position);
    return Values();
  });
}

Emitter::Values
Emitter::vectorLoop(const Index &begin, const Index &count, int64_t width,
                    ValueRange initial,
                    function_ref<Values(Index, Lanes, ValueRange)> body) {
  Index rest = count % width;
  Index tail = begin + (count - rest);
  Values carried = loop(begin, tail, width, initial,
                        [&](const Index &position, ValueRange values) {
                          return body(position, width, values);
                        });
  if (rest.isStatic())
    return rest == 0 ? carried : body(tail, {width, rest}, carried);
  // A loop of at most one trip skips an empty tail.
  return loop(0, rest, width, carried, [&](const Index &, ValueRange values) {
    return body(tail, {width, rest}, values);
  });
}

void Emitter::vectorLoop(const Index &begin, const Index &count, int64_t width,
                         function_ref<void(Index, Lanes)> body) {
  vectorLoop(begin, count, width, {},
             [&](const Index &position, const Lanes &lanes, ValueRange) {
               // With nothing carried, the tail can be a narrower vector.
               int64_t needed =
                   lanes.active.isStatic()
                       ? llvm::PowerOf2Ceil(lanes.active.getStatic())
                       : width;
               body(position, {std::min(width, needed), lanes.active});
               return Values();
             });
}

void Emitter::branch(Value condition, function_ref<void()> onTrue,
                     function_ref<void()> onFalse) {
  if (std::optional<int64_t> known = getConstantIntValue(condition)) {
    if (function_ref<void()> taken = *known ? onTrue : onFalse)
      taken();
    return;
  }
  auto op =
      scf::IfOp::create(*this, condition, /*withElseRegion=*/bool(onFalse));
  InsertionGuard guard(*this);
  setInsertionPoint(op.thenYield());
  onTrue();
  if (onFalse) {
    setInsertionPoint(op.elseYield());
    onFalse();
  }
}

Emitter::Values Emitter::choose(Value condition, TypeRange types,
                                function_ref<Values()> onTrue,
                                function_ref<Values()> onFalse) {
  if (std::optional<int64_t> known = getConstantIntValue(condition))
    return *known ? onTrue() : onFalse();
  auto op = scf::IfOp::create(*this, types, condition, /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToEnd(op.thenBlock());
  scf::YieldOp::create(*this, onTrue());
  setInsertionPointToEnd(op.elseBlock());
  scf::YieldOp::create(*this, onFalse());
  return op.getResults();
}
