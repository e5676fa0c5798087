// The inner loops of products on Cortex-M. They take up to all 14 registers,
// where a single spill costs a tenth of the speed, so they are assembly.

#include "Targets/CortexM.h"

#include "Emit/Emitter.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qat;

/// A loop is unrolled up to about this many instructions.
static constexpr int64_t kLoopInstructions = 72;
/// A load reaches this far from its register.
static constexpr int64_t kLargestOffset = 4095;

TileLoop qat::chooseCortexMTile(CortexMUnit unit, int64_t rows, int64_t depth,
                                bool isWide, bool nibbles) {
  using enum ScalarType;
  switch (unit) {
  case CortexMUnit::Thumb1:
    return {1, 2, 4, nibbles, /*hasSignedCodes=*/false, isWide ? U16 : U8};
  case CortexMUnit::Thumb2: {
    // Four rows are faster than three, unless many are then taken twice.
    int64_t height = nibbles ? 2 : rows % 4 == 0 || rows > 64 ? 4 : 3;
    int64_t rowBytes = (depth + 16) * (isWide ? 2 : 1);
    height = std::min({height, rows, 1 + kLargestOffset / rowBytes});
    int64_t width = height > 1 ? 2 : nibbles ? 4 : 8;
    return {height,           width, 4, nibbles, /*hasSignedCodes=*/true,
            isWide ? U16 : U8};
  }
  case CortexMUnit::Dsp:
    return {rows > 1 ? 2 : 1,  rows > 1 ? 2 : 4,   4, nibbles, !nibbles,
            isWide ? I16 : U8, /*takesPairs=*/true};
  case CortexMUnit::Helium:
    return {rows > 1 ? 2 : 1, rows > 1 ? 4 : 8,        isWide ? 8 : 16,
            nibbles,          /*hasSignedCodes=*/true, isWide ? I16 : I8};
  }
  llvm_unreachable("unknown unit");
}

namespace {
/// Writes one `llvm.inline_asm`. A register is named as one of its results.
class TileAssembler {
public:
  TileAssembler(Emitter &e, CortexMUnit unit, const TileLoop &tile,
                int64_t depth, int64_t rowLength)
      : e(e), unit(unit), tile(tile), depth(depth), rowLength(rowLength),
        operandBytes(getByteSize(tile.operand)) {}

  SmallVector<Value> emit(Value operandAddress, Value weightAddress);

private:
  StringRef getAnyRegister() const {
    return unit == CortexMUnit::Thumb1 ? "l" : "r";
  }
  StringRef getOperandLoad() const {
    return operandBytes == 2 ? "ldrh" : "ldrb";
  }
  std::string addRegister(const Twine &constraint);
  /// A low register is one of the first eight.
  std::string addInput(Value value, bool isLow = false);
  /// The `number`th register for values that live within a step.
  std::string getTemporary(size_t number);
  template <typename... Args>
  void add(const char *format, Args &&...args) {
    lines.push_back(llvm::formatv(format, std::forward<Args>(args)...));
  }
  /// The sum of a row and a column, and whether it holds anything yet.
  std::pair<std::string, bool> takeSum(int64_t row, int64_t column);
  /// Loads the next words into `count` temporaries, from the `first` on.
  void loadWords(StringRef pointer, int64_t first, int64_t count);

  void addStep();
  void addThumb1Step();
  void addThumb2Step();
  void addDspStep();
  void addDspNibbleStep();
  void addHeliumStep();

  Emitter &e;
  CortexMUnit unit;
  TileLoop tile;
  int64_t depth, rowLength;
  int64_t operandBytes;

  SmallVector<std::string> lines, results, ties, sums, temporaries;
  SmallVector<Value> inputs;
  SmallVector<bool> started;
  /// Only Helium needs a pointer to each row.
  SmallVector<std::string> rows;
  std::string weights, mask;
};
} // namespace

std::string TileAssembler::addRegister(const Twine &constraint) {
  results.push_back(("=&" + constraint).str());
  return "$" + std::to_string(results.size() - 1);
}

std::string TileAssembler::addInput(Value value, bool isLow) {
  ties.push_back(std::to_string(results.size()));
  inputs.push_back(value);
  return addRegister(isLow ? "l" : getAnyRegister());
}

std::string TileAssembler::getTemporary(size_t number) {
  while (temporaries.size() <= number)
    temporaries.push_back(addRegister(getAnyRegister()));
  return temporaries[number];
}

std::pair<std::string, bool> TileAssembler::takeSum(int64_t row,
                                                    int64_t column) {
  int64_t index = row * tile.columns + column;
  return {sums[index], std::exchange(started[index], true)};
}

void TileAssembler::loadWords(StringRef pointer, int64_t first, int64_t count) {
  for (int64_t word = first; word < first + count; word += 2) {
    std::string low = getTemporary(word);
    if (word + 1 < first + count)
      add("ldrd {0}, {1}, [{2}], #8", low, getTemporary(word + 1), pointer);
    else
      add("ldr {0}, [{1}], #4", low, pointer);
  }
}

void TileAssembler::addThumb1Step() {
  std::string x = getTemporary(0), w = getTemporary(1);
  for (int64_t k = 0; k < tile.getStepDepth(); ++k) {
    add("{0} {1}, [{2}, #{3}]", getOperandLoad(), x, rows[0], k * operandBytes);
    for (int64_t column = 0; column < tile.columns; ++column) {
      add("ldrb {0}, [{1}, #{2}]", w, weights, column * 4 + k % 4);
      if (tile.nibbles && k < 4)
        add("lsls {0}, {0}, #28", w);
      if (tile.nibbles)
        add("lsrs {0}, {0}, #{1}", w, k < 4 ? 28 : 4);
      add("muls {0}, {1}, {0}", w, x);
      auto [sum, adds] = takeSum(0, column);
      add(adds ? "adds {0}, {0}, {1}" : "movs {0}, {1}", sum, w);
    }
  }
  add("adds {0}, #{1}", rows[0], tile.getStepDepth() * operandBytes);
  add("adds {0}, #{1}", weights, 4 * tile.columns);
}

/// Goes backwards, so that the last load of each pointer can advance it.
void TileAssembler::addThumb2Step() {
  auto load = [&](StringRef name, StringRef to, StringRef pointer,
                  int64_t offset, int64_t advance) {
    add(offset ? "{0} {1}, [{2}, #{3}]" : "{0} {1}, [{2}], #{3}", name, to,
        pointer, offset ? offset : advance);
  };
  int64_t words = tile.nibbles ? tile.columns : 0;
  loadWords(weights, 0, words);
  // The shorter side is held in registers, and the longer one passes it.
  bool holdsRows = tile.rows <= tile.columns;
  int64_t held = std::min(tile.rows, tile.columns);
  for (int64_t k = tile.getStepDepth() - 1; k >= 0; --k) {
    auto fetch = [&](bool isRow, int64_t index, int64_t temporary) {
      std::string to = getTemporary(words + temporary);
      if (isRow)
        load(getOperandLoad(), to, rows[0],
             (index * rowLength + k) * operandBytes,
             tile.getStepDepth() * operandBytes);
      else if (tile.nibbles)
        add("sbfx {0}, {1}, #{2}, #4", to, getTemporary(index),
            k % 4 * 8 + k / 4 * 4);
      else
        load("ldrsb", to, weights, index * 4 + k, 4 * tile.columns);
      return to;
    };
    for (int64_t index = held - 1; index >= 0; --index)
      fetch(holdsRows, index, index);
    for (int64_t other = std::max(tile.rows, tile.columns) - 1; other >= 0;
         --other) {
      std::string factor = fetch(!holdsRows, other, held);
      for (int64_t index = 0; index < held; ++index) {
        auto [sum, adds] =
            holdsRows ? takeSum(index, other) : takeSum(other, index);
        add(adds ? "mla {0}, {1}, {2}, {0}" : "mul {0}, {1}, {2}", sum, factor,
            getTemporary(words + index));
      }
    }
  }
}

void TileAssembler::addDspStep() {
  // One instruction loads four registers only if they rise.
  int64_t words = 2 * tile.rows;
  while (std::ssize(temporaries) < words)
    temporaries.push_back(addRegister("{r" + Twine(temporaries.size()) + "}"));
  if (words == 4)
    lines.push_back("ldm " + rows[0] + "!, {r0-r3}");
  else
    loadWords(rows[0], 0, words);
  for (int64_t column = 0; column < tile.columns; ++column) {
    if (column % 2 == 0)
      loadWords(weights, words + 1,
                std::min<int64_t>(2, tile.columns - column));
    std::string pair = getTemporary(words);
    for (int64_t half : {0, 1}) {
      add("sxtb16 {0}, {1}{2}", pair, getTemporary(words + 1 + column % 2),
          half ? ", ror #8" : "");
      for (int64_t row = 0; row < tile.rows; ++row) {
        auto [sum, adds] = takeSum(row, column);
        add(adds ? "smlad {0}, {1}, {2}, {0}" : "smuad {0}, {1}, {2}", sum,
            pair, getTemporary(half * tile.rows + row));
      }
    }
  }
}

/// One instruction takes two codes out of a word, as a pair of 16-bit numbers.
void TileAssembler::addDspNibbleStep() {
  loadWords(weights, tile.rows + 1, tile.columns);
  std::string pair = getTemporary(tile.rows);
  for (StringRef shift : {"", ", lsr #8", ", lsr #4", ", lsr #12"}) {
    loadWords(rows[0], 0, tile.rows);
    for (int64_t column = 0; column < tile.columns; ++column) {
      add("and {0}, {1}, {2}{3}", pair, mask,
          getTemporary(tile.rows + 1 + column), shift);
      for (int64_t row = 0; row < tile.rows; ++row) {
        auto [sum, adds] = takeSum(row, column);
        add(adds ? "smlad {0}, {1}, {2}, {0}" : "smuad {0}, {1}, {2}", sum,
            pair, getTemporary(row));
      }
    }
  }
}

/// The weights are in q0 and q1, and the operands in the registers after them.
void TileAssembler::addHeliumStep() {
  int64_t halves = tile.nibbles ? 2 : 1, bits = 8 * operandBytes;
  for (int64_t column = 0; column < tile.columns; ++column) {
    add("vldrb.s{0} q0, [{1}], #{2}", bits, weights, tile.group);
    for (int64_t half = 0; half < halves; ++half) {
      if (tile.nibbles && half == 0)
        add("vshl.i{0} q1, q0, #{1}", bits, bits - 4);
      if (tile.nibbles)
        add("vshr.s{0} q1, q{1}, #{2}", bits, 1 - half, half ? 4 : bits - 4);
      for (int64_t row = 0; row < tile.rows; ++row) {
        int64_t operands = 2 + half * tile.rows + row;
        // Loads and products overlap if they take turns.
        if (column == 0)
          add("vldrb.u8 q{0}, [{1}], #16", operands, rows[row]);
        auto [sum, adds] = takeSum(row, column);
        add("vmlav{0}.s{1} {2}, q{3}, q{4}", adds ? "a" : "", bits, sum,
            halves - 1, operands);
      }
    }
  }
}

void TileAssembler::addStep() {
  switch (unit) {
  case CortexMUnit::Thumb1:
    return addThumb1Step();
  case CortexMUnit::Thumb2:
    return addThumb2Step();
  case CortexMUnit::Dsp:
    return tile.nibbles ? addDspNibbleStep() : addDspStep();
  case CortexMUnit::Helium:
    return addHeliumStep();
  }
}

SmallVector<Value> TileAssembler::emit(Value operandAddress,
                                       Value weightAddress) {
  Type i32 = e.getI32Type();
  bool isHelium = unit == CortexMUnit::Helium;
  int64_t count = tile.rows * tile.columns;
  // Helium sums into even registers only.
  static constexpr StringRef kEven[] = {"{r0}",  "{r2}", "{r12}", "{lr}",
                                        "{r10}", "{r8}", "{r6}",  "{r4}"};
  for (int64_t index = 0; index < count; ++index)
    sums.push_back(addRegister(isHelium ? kEven[index] : getAnyRegister()));
  started.resize(count);
  Value first = e.emit<arith::IndexCastOp>(i32, operandAddress);
  for (int64_t row = 0; row < (isHelium ? tile.rows : 1); ++row)
    rows.push_back(addInput(e.createOrFold<arith::AddIOp>(
        first, e.getInt(i32, row * rowLength * operandBytes))));
  // Helium's widening loads take no other base.
  weights = addInput(e.emit<arith::IndexCastOp>(i32, weightAddress),
                     /*isLow=*/isHelium && operandBytes == 2);
  if (unit == CortexMUnit::Dsp && tile.nibbles)
    mask = addInput(e.getInt(i32, 0x000f000f));

  // The steps before the loop start the sums, and otherwise zeros do.
  addStep();
  int64_t steps = depth / tile.getStepDepth();
  int64_t unrolled =
      std::max<int64_t>(1, kLoopInstructions / std::ssize(lines));
  int64_t trips = steps > unrolled + 1 ? steps / unrolled : 0;
  int64_t before = steps - trips * unrolled;
  if (before == 0) {
    lines.clear();
    for (const std::string &sum : sums)
      add("movs {0}, #0", sum);
  }
  for (int64_t step = 1; step < before; ++step)
    addStep();
  if (trips > 1)
    add("1:");
  for (int64_t step = 0; trips > 0 && step < unrolled; ++step)
    addStep();
  if (trips > 1) {
    add("subs {0}, #1", addInput(e.getInt(i32, trips)));
    add("bne 1b");
  }

  SmallVector<std::string> constraints = results;
  constraints.append(ties);
  constraints.append({"~{cc}", "~{memory}"});
  for (int64_t q = 0; isHelium && q < 2 + tile.rows * (tile.nibbles + 1); ++q)
    constraints.push_back("~{q" + std::to_string(q) + "}");
  Value all = e.emit<LLVM::InlineAsmOp>(
      LLVM::LLVMStructType::getLiteral(e.getContext(),
                                       SmallVector<Type>(results.size(), i32)),
      inputs, llvm::join(lines, "\n"), llvm::join(constraints, ","),
      /*has_side_effects=*/true, /*is_align_stack=*/false,
      LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr());
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t index) {
    return e.emit<LLVM::ExtractValueOp>(all, index);
  });
}

SmallVector<Value> qat::emitCortexMTile(Emitter &e, CortexMUnit unit,
                                        const TileLoop &tile, Value operands,
                                        Value weights, int64_t depth,
                                        int64_t rowLength) {
  return TileAssembler(e, unit, tile, depth, rowLength).emit(operands, weights);
}
