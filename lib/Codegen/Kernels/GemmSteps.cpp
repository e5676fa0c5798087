#include "Kernels/GemmSteps.h"

#include "Emit/Arithmetic.h"
#include "Kernels/Kernels.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::qat;

Value TileSteps::broadcastOperands(const Index &offset) {
  return emitBroadcastGroup(e, operands, offset, dot.group, plan.width);
}

Value TileSteps::loadWeights(const GemmPanel &panel, const Index &step,
                             int64_t vector) {
  int64_t lanes = plan.width * dot.group;
  Index first = panel.weightStart + vector * lanes;
  if (!plan.weights && !plan.packsPanels)
    return e.load(weights, first + step * (plan.columns * plan.groups),
                  {lanes, (panel.lanes.active - vector * lanes).min(lanes)});
  Value stored = e.load(unpacked.memref ? unpacked : weights,
                        first + step * (panel.vectors * lanes), lanes);
  return emitCast(e, stored, plan.storedWeight, dot.weight);
}

void TileSteps::prefetchNextPanel(const GemmTile &tile, const Index &step,
                                  int64_t steps) {
  const GemmPanel &panel = tile.panel;
  Index ofRow = tile.stepsBefore + step;
  auto weightBytes = int64_t(getByteSize(plan.storedWeight));
  Index number = plan.rows.isStatic() || plan.prefetchStride == 0
                     ? tile.number
                     : tile.number.min(GemmPlan::kPrefetchingTiles - 1);
  for (int64_t line = 0; line < steps * plan.prefetchStride;
       line += kLineBytes / weightBytes) {
    Value position = e.materialize(
        (panel.next + (number * plan.getSteps() + ofRow) * plan.prefetchStride +
         line) /
        (weights.getElementBytes() / weightBytes));
    memref::PrefetchOp::create(e, weights.memref, position, /*isWrite=*/false,
                               /*localityHint=*/2, /*isDataCache=*/true);
  }
}

/// Widens each 16-bit sum at once, so the accumulators can stay in registers.
Emitter::Values TileSteps::emitTwoSteps(const GemmTile &tile,
                                        const Index &first, ValueRange sums) {
  const GemmPanel &panel = tile.panel;
  prefetchNextPanel(tile, first, 2);
  Emitter::Values factors[2], next;
  for (int64_t step : {0, 1})
    for (int64_t vector = 0; vector < panel.vectors; ++vector)
      factors[step].push_back(
          loadWeights(panel, tile.stepsBefore + first + step, vector));
  for (const Index &start : tile.rowStarts) {
    Emitter::Values narrowSums(panel.vectors);
    for (int64_t step : {0, 1}) {
      Value group = broadcastOperands(start + (first + step) * dot.group);
      for (auto [sum, factor] : llvm::zip_equal(narrowSums, factors[step]))
        sum = dot.emitNarrowStep(e, sum, group, factor);
    }
    for (Value sum : narrowSums)
      next.push_back(dot.emitWiden(e, sums[next.size()], sum));
  }
  return next;
}

Emitter::Values TileSteps::emitStep(const GemmTile &tile, const Index &step,
                                    ValueRange sums, bool narrow) {
  const GemmPanel &panel = tile.panel;
  Index ofRow = tile.stepsBefore + step;
  prefetchNextPanel(tile, step, 1);
  Emitter::Values factors, next;
  for (int64_t vector = 0; vector < panel.vectors; ++vector)
    factors.push_back(loadWeights(panel, ofRow, vector));
  for (const Index &start : tile.rowStarts) {
    Value group = broadcastOperands(start + step * dot.group);
    for (Value factor : factors) {
      Value sum = sums[next.size()];
      next.push_back(narrow ? dot.emitNarrowStep(e, sum, group, factor)
                            : dot.emitStep(e, sum, group, factor));
    }
  }
  return next;
}

/// Takes a step for each lane of a register of operands.
Emitter::Values TileSteps::emitStepsByLane(const GemmTile &tile,
                                           const Index &first,
                                           Emitter::Values sums) {
  const GemmPanel &panel = tile.panel;
  prefetchNextPanel(tile, first, plan.width);
  Emitter::Values rows;
  for (const Index &start : tile.rowStarts)
    rows.push_back(e.bitcast(
        e.load(operands, start + first * dot.group, plan.width * dot.group),
        e.getI32Type()));
  for (int64_t lane = 0; lane < plan.width; ++lane)
    for (int64_t vector = 0; vector < panel.vectors; ++vector) {
      Value factor =
          loadWeights(panel, tile.stepsBefore + first + lane, vector);
      for (auto [row, groups] : llvm::enumerate(rows)) {
        Value group = e.shuffle(groups, groups, plan.width,
                                [&](int64_t) { return lane; });
        Value &sum = sums[row * panel.vectors + vector];
        sum = dot.emitStep(e, sum, e.bitcast(group, operands.getElementType()),
                           factor);
      }
    }
  return sums;
}

/// The sums of an even row now hold the first half of a vector of columns for
/// both rows of the pair, and those of the odd row the second half.
Emitter::Values TileSteps::emitStepOfPairs(const GemmTile &tile,
                                           const Index &step,
                                           Emitter::Values sums) {
  const GemmPanel &panel = tile.panel;
  prefetchNextPanel(tile, step, 1);
  auto loadRow = [&](size_t row) {
    const Index &start = tile.rowStarts[std::min(row, tile.rows.size() - 1)];
    return e.load(operands, start + step * dot.group, dot.group);
  };
  Emitter::Values pairs;
  for (size_t row = 0; row < tile.rows.size(); row += 2)
    pairs.push_back(e.concat({loadRow(row), loadRow(row + 1)}));
  int64_t lanes = 2 * dot.group;
  for (int64_t vector = 0; vector < panel.vectors; ++vector) {
    Value factors = loadWeights(panel, tile.stepsBefore + step, vector);
    for (int64_t half : {0, 1})
      for (auto [number, pair] : llvm::enumerate(pairs)) {
        Value &sum = sums[(2 * number + half) * panel.vectors + vector];
        sum = dot.emitStep(e, sum, pair, e.slice(factors, half * lanes, lanes));
      }
  }
  return sums;
}

Emitter::Values TileSteps::enter(Emitter::Values sums, int64_t vectors) {
  if (dot.pairsRows() && plan.tileRows % 2 != 0)
    sums.append(Emitter::Values(ArrayRef(sums).take_back(vectors)));
  return leave(std::move(sums), vectors);
}

/// The exchange of halves is its own inverse.
Emitter::Values TileSteps::leave(Emitter::Values sums, int64_t vectors) {
  if (!dot.pairsRows())
    return sums;
  for (int64_t even = 0; even < std::ssize(sums); even += 2 * vectors)
    for (int64_t index = even; index < even + vectors; ++index) {
      Value upper = sums[index], lower = sums[index + vectors];
      for (int64_t half : {0, 1})
        sums[index + half * vectors] =
            e.shuffle(upper, lower, 4, [&](int64_t lane) {
              return lane / 2 * 4 + 2 * half + lane % 2;
            });
    }
  return sums;
}

Emitter::Values TileSteps::emitSteps(const GemmTile &tile, int64_t steps,
                                     ValueRange initial) {
  auto walk = [&](const Index &first, int64_t count, ValueRange sums,
                  bool narrow) {
    return e.loop(0, count, 1, sums, [&](Index step, ValueRange in) {
      return emitStep(tile, first + step, in, narrow);
    });
  };
  if (dot.pairsRows())
    return e.loop(0, steps, 1, initial, [&](Index step, ValueRange in) {
      return emitStepOfPairs(tile, step, in);
    });
  if (dot.takesLanes()) {
    int64_t whole = steps / plan.width * plan.width;
    Emitter::Values sums =
        e.loop(0, whole, plan.width, initial, [&](Index first, ValueRange in) {
          return emitStepsByLane(tile, first, in);
        });
    return walk(whole, steps - whole, sums, /*narrow=*/false);
  }
  int64_t burst = std::min(steps, dot.narrowSteps);
  if (!dot.isNarrow() || burst < 2)
    return walk(0, steps, initial, /*narrow=*/false);

  auto emitBurst = [&](const Index &first, int64_t count, ValueRange sums) {
    if (plan.takesTwoSteps())
      return count == 2 ? emitTwoSteps(tile, first, sums)
                        : emitStep(tile, first, sums, /*narrow=*/false);
    Emitter::Values zeros(sums.size(),
                          emitConstant(e, ScalarType::I16, 2 * plan.width, 0));
    Emitter::Values next = walk(first, count, zeros, /*narrow=*/true);
    for (auto [narrowSum, sum] : llvm::zip_equal(next, sums))
      narrowSum = dot.emitWiden(e, sum, narrowSum);
    return next;
  };
  int64_t whole = steps / burst * burst;
  Emitter::Values sums =
      e.loop(0, whole, burst, initial, [&](Index first, ValueRange in) {
        return emitBurst(first, burst, in);
      });
  return whole < steps ? emitBurst(whole, steps - whole, sums) : sums;
}

/// Takes a row of taps for a tile that is a whole line. Each tap leaves out the
/// rows for which it lies in the padding.
Emitter::Values TileSteps::emitTapsWithinLine(const GemmTile &tile,
                                              Emitter::Values sums) {
  const WindowAxis &axis = (*plan.window)[1];
  int64_t steps = plan.getSteps() / plan.runs / axis.taps;
  int64_t vectors = tile.panel.vectors;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    auto countRowsBefore = [&](int64_t x) {
      return std::clamp<int64_t>(
          llvm::divideCeilSigned(x + axis.padBefore - tap, axis.stride), 0,
          plan.tileRows);
    };
    int64_t first = countRowsBefore(0), end = countRowsBefore(axis.input);
    GemmTile inside = tile.advance(tap * steps, tap * steps * dot.group);
    inside.rowStarts.truncate(end);
    inside.rowStarts.erase(inside.rowStarts.begin(),
                           inside.rowStarts.begin() + first);
    auto own =
        MutableArrayRef(sums).slice(first * vectors, (end - first) * vectors);
    llvm::copy(emitSteps(inside, steps, own), own.begin());
  }
  return sums;
}
