// Runs a bundle on WebGPU.
//
//   const model = await load("my-bundle/");
//   const { logits } = await model.run({ pixel_values: new Float32Array(...) });
//   const ids = await model.generate([1, 2, 3], 16);

const FORMAT = 1;
const ARRAYS = { float32: Float32Array, int32: Int32Array, uint32: Uint32Array };
const TENSORS = { U8: Uint8Array, F32: Float32Array, I32: Int32Array, U32: Uint32Array };

/** Load the bundle whose folder is at `url`. `onProgress` hears what part of it has arrived. */
export async function load(url, { onProgress } = {}) {
  const folder = new URL(url, globalThis.document?.baseURI ?? globalThis.location?.href);
  folder.pathname = folder.pathname.replace(/\/?(manifest\.json)?$/, "/");
  const manifest = await read(folder, "manifest.json", (response) => response.json());
  if (manifest.bundle_format !== FORMAT) {
    throw new Error(`the bundle has format ${manifest.bundle_format}, and this runner reads ${FORMAT}`);
  }
  const model = new Model(folder, manifest, ...(await openDevice(manifest.requires)));
  try {
    await model.onDevice(() => model.prepare(onProgress));
  } catch (error) {
    model.close();
    throw error;
  }
  return model;
}

class Model {
  #last = Promise.resolve();
  #loss;

  constructor(folder, manifest, adapter, device) {
    Object.assign(this, { folder, manifest, adapter, device });
    device.lost.then((loss) => (this.#loss = loss));
  }

  /** Typed arrays by name. A decoder takes `input_ids` of any length, and gives the last logits. */
  run(inputs) {
    return this.onDevice(() => {
      if (this.manifest.decoder) {
        requireNames(inputs, ["input_ids"]);
        return this.#prompt(inputs.input_ids, 1);
      }
      this.reset();
      return this.programs.main.step(withoutFixed(inputs, this.manifest.programs.main.fixed_inputs));
    });
  }

  /** The next `count` tokens, or those up to one in `stop`. `onToken` hears of each at once. */
  generate(tokens, count, { stop = [], onToken } = {}) {
    return this.onDevice(async () => {
      if (!this.manifest.decoder) throw new Error("this model is not a decoder, so it cannot generate");
      if (!(count >= 1)) throw new Error(`the number of new tokens must be at least 1, not ${count}`);
      const made = [];
      let outputs = await this.#prompt(tokens, count);
      for (let position = tokens.length; ; position++) {
        const token = nextToken(outputs);
        made.push(token);
        onToken?.(token);
        if (made.length >= count || stop.includes(token)) return made;
        outputs = await this.programs.decode.step({ input_ids: [token] }, position);
      }
    });
  }

  /** The sample's inputs, and the outputs that they should give. */
  async sample() {
    const tensors = await readTensors(this.folder, this.manifest.sample);
    const side = (prefix) => Object.fromEntries(
      tensors.filter(([name]) => name.startsWith(prefix)).map(([name, x]) => [name.slice(prefix.length), x]),
    );
    return { inputs: side("input/"), outputs: side("output/") };
  }

  /** Zero the state, such as a decoder's caches. */
  reset() {
    const encoder = this.device.createCommandEncoder();
    this.manifest.buffers.forEach(({ kind }, i) => kind === "state" && encoder.clearBuffer(this.buffers[i]));
    this.device.queue.submit([encoder.finish()]);
  }

  close() {
    this.device.destroy();
  }

  /** Do some work after all that was asked before. WebGPU's errors are thrown, not just logged. */
  onDevice(work) {
    const turn = this.#last.then(async () => {
      const scopes = ["validation", "out-of-memory"];
      scopes.forEach((scope) => this.device.pushErrorScope(scope));
      const [outcome] = await Promise.allSettled([(async () => work())()]);
      const errors = await Promise.all(scopes.map(() => this.device.popErrorScope()));
      const failure = errors.find(Boolean);
      if (this.#loss) throw new Error(`the device was lost: ${this.#loss.message || this.#loss.reason}`);
      if (failure) throw new Error(`the device failed: ${failure.message}`);
      if (outcome.status === "rejected") throw outcome.reason;
      return outcome.value;
    });
    this.#last = turn.catch(() => {});
    return turn;
  }

  async prepare(onProgress) {
    const { device, manifest } = this;
    const { STORAGE, UNIFORM, COPY_SRC, COPY_DST } = GPUBufferUsage;
    this.buffers = manifest.buffers.map(({ bytes }) =>
      device.createBuffer({ size: bytes, usage: STORAGE | COPY_SRC | COPY_DST }));
    this.position = device.createBuffer({ size: 16, usage: UNIFORM | COPY_DST });
    [this.pipelines] = await Promise.all([
      Promise.all(manifest.kernels.map((kernel) => this.#pipeline(kernel))),
      this.#upload(onProgress),
    ]);
    this.programs = Object.fromEntries(
      Object.entries(manifest.programs).map(([name, record]) => [name, new Program(this, record)]),
    );
  }

  async #upload(onProgress) {
    for (const [index, shard] of this.manifest.shards.entries()) {
      for (const [name, data] of await readTensors(this.folder, shard)) {
        const [buffer, offset] = name.split("@").map(Number);
        this.device.queue.writeBuffer(this.buffers[buffer], offset, data);
      }
      await this.device.queue.onSubmittedWorkDone(); // Or every shard would wait in memory.
      onProgress?.((index + 1) / this.manifest.shards.length);
    }
  }

  async #pipeline({ file, writes }) {
    const { device, manifest } = this;
    let code = await read(this.folder, file, (response) => response.text());
    if (manifest.compiled_for.target.dialect === "wgpu" && device.features.has("subgroups")) {
      code = `enable subgroups; ${code}`;
    }
    const kinds = [...writes.map((written) => (written ? "storage" : "read-only-storage")), "uniform"];
    const layout = device.createBindGroupLayout({
      entries: kinds.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } })),
    });
    const pipeline = await device.createComputePipelineAsync({
      layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
      compute: { module: device.createShaderModule({ label: file, code }) },
    });
    return { layout, pipeline };
  }

  /** Whole chunks go through prefill, and the rest through decode. */
  async #prompt(tokens, count) {
    const { context, chunk } = this.manifest.decoder;
    if (!tokens.length) throw new Error("the prompt is empty");
    if (tokens.length + count - 1 > context) {
      throw new Error(
        `a prompt of ${tokens.length} tokens and ${count} more is past the bundle's context of ${context}`,
      );
    }
    this.reset();
    let outputs;
    for (let at = 0; at < tokens.length; ) {
      const [phase, length] = tokens.length - at >= chunk ? ["prefill", chunk] : ["decode", 1];
      outputs = await this.programs[phase].step({ input_ids: tokens.slice(at, at + length) }, at);
      at += length;
    }
    return outputs;
  }
}

/** One step's launches, which are a single pass. */
class Program {
  constructor(model, { inputs, outputs, launches, f16_operands }) {
    const { device, buffers } = model;
    Object.assign(this, { model, inputs, outputs, f16_operands });
    this.launches = launches.map(({ kernel, bindings }) => {
      const { layout, pipeline } = model.pipelines[kernel];
      const resources = bindings.map(([buffer, offset, size]) => ({ buffer: buffers[buffer], offset, size }));
      const entries = [...resources, { buffer: model.position }].map((resource, binding) => ({ binding, resource }));
      return { pipeline, group: device.createBindGroup({ layout, entries }), grid: model.manifest.kernels[kernel].grid };
    });
    const size = Object.values(outputs).reduce((sum, { shape }) => sum + 4 * product(shape), 0);
    this.readback = device.createBuffer({ size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  }

  /** `position` is how many tokens the state holds already. */
  async step(inputs, position = 0) {
    const { device, buffers } = this.model;
    requireNames(inputs, Object.keys(this.inputs));
    for (const [name, record] of Object.entries(this.inputs)) {
      device.queue.writeBuffer(buffers[record.buffer], 0, conform(name, record, inputs[name]));
    }
    device.queue.writeBuffer(this.model.position, 0, Int32Array.of(position));
    const encoder = device.createCommandEncoder();
    recordPass(encoder, this.launches);
    let offset = 0;
    for (const { shape, parts } of Object.values(this.outputs)) {
      for (const { buffer, width } of parts) {
        const bytes = 4 * product(shape.slice(0, -1)) * width;
        encoder.copyBufferToBuffer(buffers[buffer], 0, this.readback, offset, bytes);
        offset += bytes;
      }
    }
    device.queue.submit([encoder.finish()]);
    await this.readback.mapAsync(GPUMapMode.READ);
    try {
      return this.#collect(this.readback.getMappedRange());
    } finally {
      this.readback.unmap();
    }
  }

  /** The parts of an output lie side by side along its last axis. */
  #collect(data) {
    const outputs = [];
    let offset = 0;
    for (const [name, { dtype, shape, parts, guard }] of Object.entries(this.outputs)) {
      const whole = new ARRAYS[dtype](product(shape));
      let column = 0;
      for (const { width } of parts) {
        for (let at = column; at < whole.length; at += shape.at(-1) ?? 1, offset += 4 * width) {
          whole.set(new ARRAYS[dtype](data, offset, width), at);
        }
        column += width;
      }
      if (guard && whole.some(Boolean)) throw new Error(`these inputs cannot be computed exactly: ${name}`);
      if (this.f16_operands && whole.includes(NaN)) {
        throw new Error("an output holds NaN, as when an operand is beyond f16's range");
      }
      if (!guard) outputs.push([name, whole]);
    }
    return Object.fromEntries(outputs);
  }
}

export function recordPass(encoder, launches, descriptor) {
  const pass = encoder.beginComputePass(descriptor);
  for (const { pipeline, group, grid } of launches) {
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, group);
    pass.dispatchWorkgroups(...grid);
  }
  pass.end();
}

async function openDevice({ features, limits }) {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new Error(isSecureContext ? "this browser offers no WebGPU adapter" : "WebGPU needs https or localhost");
  }
  const lacks = features.filter((name) => !adapter.features.has(name)).map((name) => `the feature ${name}`);
  for (const [name, needed] of Object.entries(limits)) {
    if (adapter.limits[name] < needed) lacks.push(`a ${name} of ${needed} (it has ${adapter.limits[name]})`);
  }
  if (lacks.length) throw new Error(`this device lacks ${lacks.join(" and ")}`);
  const clock = adapter.features.has("timestamp-query") ? ["timestamp-query"] : [];
  const requiredLimits = Object.fromEntries(Object.keys(limits).map((name) => [name, adapter.limits[name]]));
  return [adapter, await adapter.requestDevice({ requiredFeatures: [...features, ...clock], requiredLimits })];
}

async function read(folder, file, parse) {
  try {
    const response = await fetch(new URL(file, folder));
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return await parse(response);
  } catch (cause) {
    throw new Error(`cannot read ${file}: ${cause.message}`, { cause });
  }
}

/** A safetensors file's names, each with its typed array. */
function readTensors(folder, { file, bytes }) {
  return read(folder, file, async (response) => {
    const data = await response.arrayBuffer();
    if (data.byteLength !== bytes) throw new Error(`it has ${data.byteLength} bytes, not ${bytes}; copy it again`);
    const start = 8 + new DataView(data).getUint32(0, true);
    const header = JSON.parse(new TextDecoder().decode(data.slice(8, start)));
    return Object.entries(header).map(([name, { dtype, shape, data_offsets: [offset] }]) =>
      [name, new TENSORS[dtype](data, start + offset, product(shape))]);
  });
}

function requireNames(inputs, needed) {
  const given = Object.keys(inputs);
  if (given.length !== needed.length || !needed.every((name) => given.includes(name))) {
    throw new Error(`the inputs must be [${needed}], not [${given}]`);
  }
}

/** No kernel reads these. Some were compiled in, and so must have the same values. */
function withoutFixed(inputs, fixed = {}) {
  for (const [name, values] of Object.entries(fixed)) {
    if (values && name in inputs && `${Array.from(inputs[name], Number)}` !== `${values}`) {
      throw new Error(`the bundle was compiled for input '${name}' to be [${values}]`);
    }
  }
  return Object.fromEntries(Object.entries(inputs).filter(([name]) => !Object.hasOwn(fixed, name)));
}

function conform(name, { dtype, shape, ids, least_id: least = 0 }, values) {
  if (values?.length !== product(shape)) {
    throw new Error(`input '${name}' has ${values?.length} values, but its shape [${shape}] takes ${product(shape)}`);
  }
  const held = values instanceof ARRAYS[dtype] ? values : ARRAYS[dtype].from(values, Number);
  if (dtype !== "float32" && held.some((x, i) => x !== Number(values[i]))) {
    throw new Error(`input '${name}' must hold whole numbers that fit ${dtype}`);
  }
  if (ids && held.some((x) => x < least || x >= ids)) {
    throw new Error(`input '${name}' must hold ids from ${least} to ${ids - 1}`);
  }
  return held;
}

/** The one that the device drew, if the profile samples there, or else the likeliest. */
function nextToken({ logits, next_token }) {
  let best = 0;
  for (let i = 1; i < logits.length; i++) if (logits[i] > logits[best] || Number.isNaN(logits[i])) best = i;
  if (!Number.isFinite(logits[best])) throw new Error("the model's logits are not finite");
  return next_token ? next_token[0] : best;
}

function product(shape) {
  return shape.reduce((size, length) => size * length, 1);
}
