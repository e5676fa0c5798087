// Halves are their bits.
const ARRAYS = {
  bool: Uint8Array, int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  float16: Uint16Array, bfloat16: Uint16Array, float32: Float32Array, float64: Float64Array,
};
const PAGE_BYTES = 65536;

const countOf = (shape) => shape.reduce((count, size) => count * size, 1);

async function read(url) {
  if (url.protocol === "file:" && globalThis.process?.versions?.node)
    return (await import("node:fs/promises")).readFile(url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url}: status ${response.status}`);
  return response.arrayBuffer();
}

/** Checks one argument of `run`, and finds its shape. */
function toTensor(port, argument) {
  const { data, shape: given } = ArrayBuffer.isView(argument) ? { data: argument } : argument ?? {};
  const type = ARRAYS[port.type];
  if (!(data instanceof type || (port.type === "uint8" && data instanceof Uint8ClampedArray)))
    throw new TypeError(`input '${port.name}' must be a ${type.name}`);
  const open = port.shape.filter((size) => size < 0).length;
  if (!given && open > 1) throw new TypeError(`input '${port.name}' needs {data, shape}`);
  const rest = Math.abs(countOf(port.shape));
  const shape = given ?? port.shape.map((size) => (size < 0 ? data.length / rest : size));
  const fits = (size, axis) =>
    Number.isInteger(size) && size >= 0 && [-1, size].includes(port.shape[axis]);
  if (shape.length !== port.shape.length || !shape.every(fits) || countOf(shape) !== data.length)
    throw new RangeError(
      `input '${port.name}' has the shape [${port.shape}], ` +
        `which ${data.length} elements${given ? ` as [${given}]` : ""} do not fit`,
    );
  return { data, shape };
}

class Model {
  #exports;
  /** Where the free memory starts. */
  #top;
  /** The address of the state, and the first one after it. */
  #state;
  #bottom;
  #hasFailed;

  constructor(instance) {
    this.#exports = instance.exports;
    /** The names, types, shapes and scales of `inputs` and `outputs`. */
    this.description = JSON.parse(this.#readText(this.#call("describe")));
    this.#top = this.#exports.__heap_base.value >>> 0;
    this.#state = this.#allocate(this.#call("state_size") >>> 0);
    this.#bottom = this.#top;
    this.reset();
  }

  /** Gives the variables that the model assigns to their first values again. */
  reset() {
    this.#call("reset", this.#state);
    this.#hasFailed = false;
  }

  /**
   * Takes one typed array for each input, or `{data, shape}` where several sizes are open.
   * Returns one `{data, shape}` for each output.
   */
  run(...args) {
    const { inputs, outputs, state } = this.description;
    if (this.#hasFailed) throw new Error("a call failed and left the state half written; call reset()");
    if (args.length !== inputs.length)
      throw new TypeError(`the model takes ${inputs.length} inputs, not ${args.length}`);
    const tensors = inputs.map((port, index) => toTensor(port, args[index]));
    const sizes = tensors.flatMap(({ shape }, index) =>
      shape.filter((_, axis) => inputs[index].shape[axis] < 0),
    );

    this.#top = this.#bottom;
    const dims = this.#put(BigInt64Array.from(sizes, BigInt));
    const results = outputs.map((port, index) => {
      const type = ARRAYS[port.type], rank = port.shape.length, sizes = this.#allocate(8 * rank);
      const getShape = () => Array.from(this.#view(BigInt64Array, sizes, rank), Number);
      this.#check(this.#call("output_bound", dims, index, sizes));
      const address = this.#allocate(countOf(getShape()) * type.BYTES_PER_ELEMENT);
      return { type, sizes, getShape, address };
    });
    const sources = this.#put(Uint32Array.from(tensors, ({ data }) => this.#put(data)));
    const targets = this.#put(Uint32Array.from(results, ({ address }) => address));
    const shapes = this.#put(Uint32Array.from(results, ({ sizes }) => sizes));
    const workspace = this.#allocate(this.#call("workspace_size", dims) >>> 0);
    const status = this.#call("run_state", 0, dims, sources, targets, shapes, workspace, this.#state);
    this.#hasFailed = status !== 0 && state.length > 0;
    this.#check(status);
    return results.map(({ type, getShape, address }) => ({
      data: this.#view(type, address, countOf(getShape())).slice(),
      shape: getShape(),
    }));
  }

  #call(name, ...args) {
    return this.#exports[`${PREFIX}_${name}`](...args);
  }

  #check(status) {
    if (status) throw new Error(this.#readText(this.#call("error", status)));
  }

  /** It is valid only until the memory grows. */
  #view(type, address, count) {
    return new type(this.#exports.memory.buffer, address, count);
  }

  #readText(address) {
    const bytes = this.#view(Uint8Array, address >>> 0);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  #allocate(bytes) {
    const { memory } = this.#exports;
    const address = Math.ceil(this.#top / 16) * 16;
    this.#top = address + bytes;
    const missing = this.#top - memory.buffer.byteLength;
    if (missing > 0) memory.grow(Math.ceil(missing / PAGE_BYTES));
    return address;
  }

  #put(array) {
    const address = this.#allocate(array.byteLength);
    const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
    this.#view(Uint8Array, address, bytes.length).set(bytes);
    return address;
  }
}

/** Loads the model from beside this file, or from a URL or the bytes of its module. */
export async function load(source = new URL(FILE, import.meta.url)) {
  const isUrl = typeof source === "string" || source instanceof URL;
  const bytes = isUrl ? await read(new URL(source, import.meta.url)) : source;
  return new Model((await WebAssembly.instantiate(bytes)).instance);
}
