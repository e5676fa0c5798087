// Matrix products, and ops on the last two axes.

#include "../NodeBuilder.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qat;

static Value transposeMatrices(NodeBuilder &b, Value x, bool wanted) {
  if (b.failed() ||
      !b.require(b.getRank(x) >= 2, "{0} holds no matrix", x.getType()) ||
      !wanted)
    return x;
  Ints order = llvm::to_vector(llvm::seq(b.getRank(x)));
  std::swap(order.end()[-2], order.back());
  return b.transpose(x, order);
}

/// The leading axes broadcast. Weights fix an open depth.
static Value multiply(NodeBuilder &b, Value lhs, Value rhs) {
  SmallVector<Value> sides = {lhs, rhs};
  b.stretchTogether(sides, /*skipped=*/2);
  if (b.failed())
    return {};
  Sizes left = b.getSizes(sides[0]), right = b.getSizes(sides[1]);
  if (isa<Value>(left.back()) && isa<Attribute>(right.end()[-2])) {
    b.checkEqual(std::exchange(left.back(), right.end()[-2]), right.end()[-2],
                 "the sizes of the operands differ");
    sides[0] = b.reshape(sides[0], left);
  }
  return b.infer<MatMulOp>(sides[0], sides[1]);
}

static void buildMatMul(NodeBuilder &b) {
  Value lhs = transposeMatrices(b, b.input(0, 2), b.getBool("transpose_a"));
  Value rhs = transposeMatrices(b, b.input(1, 2), b.getBool("transpose_b"));
  b.yield(multiply(b, lhs, rhs));
}

static void buildBatchMatMul(NodeBuilder &b) {
  Type type = b.getResultType();
  Value lhs =
      transposeMatrices(b, b.convert(b.input(0), type), b.getBool("adj_x"));
  Value rhs =
      transposeMatrices(b, b.convert(b.input(1), type), b.getBool("adj_y"));
  b.yield(multiply(b, lhs, rhs));
}

static void buildCross(NodeBuilder &b) {
  std::array<Term, 3> u = b.splitTriples(0), v = b.splitTriples(1);
  SmallVector<Value> parts;
  for (size_t next : {1, 2, 0}) {
    size_t last = (next + 1) % 3;
    Term forward = u[next] * v[last];
    parts.push_back(forward - u[last] * v[next]);
  }
  b.yield(b.concat(parts, b.getRank(parts.front()) - 1));
}

static void buildBandPart(NodeBuilder &b) {
  Value x = b.input(0);
  int64_t rows = b.wrapAxis(-2, b.getRank(x));
  int64_t below = b.getConstantInt(1, "lower band");
  int64_t above = b.getConstantInt(2, "upper band");
  if (b.failed())
    return;
  Sizes shape = b.getSizes(x);
  Value row = b.insertAxis(b.iota(shape[rows], ScalarType::I64), 1);
  Value column = b.iota(shape[rows + 1], ScalarType::I64);
  Value offset = b.sub(column, row);
  auto bound = [&](int64_t band, int64_t sign) {
    return b.ints({}, sign * (band < 0 ? INT64_MAX : band), ScalarType::I64);
  };
  Value low = b.compare(Predicate::Ge, offset, bound(below, -1));
  Value high = b.compare(Predicate::Le, offset, bound(above, 1));
  Value inside = b.both(low, high);
  b.yield(b.select(inside, x, b.scalar(0, x)));
}

//===----------------------------------------------------------------------===//
// Einsum
//===----------------------------------------------------------------------===//

namespace {
/// A tensor with a label for each axis.
struct Labelled {
  Value tensor;
  std::string labels;
};
} // namespace

/// Spells out `...` as `count` labels that no equation can hold. They are
/// numbered from the end, where broadcasting aligns them.
static std::string expandEllipsis(StringRef term, int64_t count) {
  auto [before, after] = term.split("...");
  std::string labels = before.str();
  for (; term.contains("...") && count > 0; --count)
    labels.push_back(char(count));
  return labels + after.str();
}

static bool hasDistinctLetters(StringRef term) {
  std::string letters = expandEllipsis(term, 0);
  return llvm::all_of(letters, [&](char label) {
    return llvm::isAlpha(label) && StringRef(letters).count(label) == 1;
  });
}

/// The labels of `labels` that `others` has, or that it lacks.
static std::string filter(StringRef labels, StringRef others, bool shared) {
  std::string kept;
  llvm::copy_if(labels, std::back_inserter(kept),
                [&](char label) { return others.contains(label) == shared; });
  return kept;
}

static Ints findAxes(const Labelled &x, StringRef labels) {
  return llvm::map_to_vector(
      labels, [&](char label) -> int64_t { return x.labels.find(label); });
}

static Labelled sumAllBut(NodeBuilder &b, const Labelled &x, StringRef kept) {
  return {b.reduce(ReduceKind::Sum, x.tensor,
                   findAxes(x, filter(x.labels, kept, false))),
          filter(x.labels, kept, true)};
}

static Sizes getSizes(NodeBuilder &b, const Labelled &x, StringRef labels) {
  return llvm::map_to_vector(findAxes(x, labels), [&](int64_t axis) {
    return b.sizes.getSize(x.tensor, axis);
  });
}

/// Shapes `x` as a batch of matrices.
static Value toMatrices(NodeBuilder &b, const Labelled &x,
                        const std::string &batch, const std::string &rows,
                        const std::string &columns) {
  Sizes shape = getSizes(b, x, batch);
  shape.push_back(b.sizes.product(getSizes(b, x, rows)));
  shape.push_back(b.sizes.product(getSizes(b, x, columns)));
  return b.reshape(b.transpose(x.tensor, findAxes(x, batch + rows + columns)),
                   shape);
}

static Labelled contract(NodeBuilder &b, Labelled lhs, Labelled rhs,
                         const std::string &result) {
  lhs = sumAllBut(b, lhs, rhs.labels + result);
  rhs = sumAllBut(b, rhs, lhs.labels + result);
  if (b.failed())
    return {};
  std::string shared = filter(lhs.labels, rhs.labels, true);
  std::string batch = filter(shared, result, true);
  std::string inner = filter(shared, result, false);
  std::string rows = filter(lhs.labels, shared, false);
  std::string columns = filter(rhs.labels, shared, false);
  Value left = toMatrices(b, lhs, batch, rows, inner);
  Value product = multiply(b, left, toMatrices(b, rhs, batch, inner, columns));
  if (b.failed())
    return {};
  Sizes shape = b.getSizes(product);
  shape.pop_back_n(2);
  shape.append(getSizes(b, lhs, rows));
  shape.append(getSizes(b, rhs, columns));
  return {b.reshape(product, shape), batch + rows + columns};
}

static void buildEinsum(NodeBuilder &b) {
  StringRef equation = b.getString("equation");
  auto [operands, output] = equation.split("->");
  SmallVector<StringRef> terms;
  operands.split(terms, ',');
  if (!b.require(equation.contains("->") && terms.size() == b.inputs.size() &&
                     terms.size() <= 2 && hasDistinctLetters(output) &&
                     llvm::all_of(terms, hasDistinctLetters),
                 "the equation '{0}' is not supported", equation))
    return;
  SmallVector<Labelled> factors;
  int64_t unnamed = 0;
  for (auto [term, x] : llvm::zip_equal(terms, b.inputs)) {
    int64_t spare = b.getRank(x) - int64_t(expandEllipsis(term, 0).size());
    b.require(term.contains("...") ? spare >= 0 : spare == 0,
              "'{0}' does not fit {1}", term, x.getType());
    unnamed = std::max(unnamed, spare);
    factors.push_back({x, expandEllipsis(term, spare)});
  }
  std::string labels = expandEllipsis(output, unnamed);
  if (!b.require(
          filter(labels, factors.front().labels + factors.back().labels, false)
              .empty(),
          "the result of '{0}' has a label that no input has", equation))
    return;
  Labelled result = factors.size() == 1
                        ? sumAllBut(b, factors[0], labels)
                        : contract(b, factors[0], factors[1], labels);
  b.yield(b.transpose(result.tensor, findAxes(result, labels)));
}

ArrayRef<OpRow> qat::getMatrixRows() {
  using enum NodeTrait;
  using enum OpRole;
  static const OpRow rows[] = {
      {"BatchMatMul", "dw", "output:$T", Layer, MatrixProduct,
       "T:number adj_x adj_y ~grad_x ~grad_y", buildBatchMatMul},
      {"BatchMatMulV2", "dw", "output:$T", Layer, MatrixProduct,
       "T:number adj_x adj_y ~grad_x ~grad_y", buildBatchMatMul},
      {"BatchMatMulV3", "dw", "output:$Tout", Layer, MatrixProduct,
       "Ta:number Tb:number Tout:number adj_x adj_y ~grad_x ~grad_y",
       buildBatchMatMul},
      {"Cross", "dd", "product:$T", Other, None, "T:number", buildCross},
      {"Einsum", "dd*", "output:$T", Other, HasEquation, "equation N T:any",
       buildEinsum},
      {"MatMul", "dw", "product:$T", Layer, MatrixProduct,
       "transpose_a transpose_b T:number ~grad_a ~grad_b", buildMatMul},
      {"MatrixBandPart", "dpp", "band:$T", Other, None, "T:any Tindex:integer",
       buildBandPart},
  };
  return rows;
}
