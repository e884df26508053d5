// The bundle's page: it checks the sample, times each step and its kernels, and saves the figures.

import { load, recordPass } from "./runtime.js";

const LEAST_MS = 10; // Browsers round their clocks to 0.1 ms or more, so short work is repeated.
const WARM_UP_MS = 500; // A GPU raises its clocks only under a sustained load.
const TIMING_MS = 500;

const byId = (id) => document.getElementById(id);
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const milliseconds = (ms) => `${ms >= 100 ? Math.round(ms) : ms.toPrecision(3)} ms`;

/** Whatever a model names goes into the page as text. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function say(status, fraction) {
  byId("status").textContent = status;
  if (fraction !== undefined) byId("progress").value = fraction;
}

function card(title, value, note, className = "") {
  const parts = [element("h3", "", title), element("b", className, value), element("small", "", note)];
  byId("cards").append(element("div", "card", ...parts));
}

/** The device as a target file describes it. */
function describe({ info, features, limits }) {
  const words = [info.vendor, info.architecture, info.device, info.description].filter(Boolean);
  return {
    format: 1,
    name: [...new Set(words)].join(" ") || "an unnamed device",
    target: {
      software: Boolean(info.isFallbackAdapter),
      metal: info.vendor === "apple",
      subgroups: features.has("subgroups"),
      f16: features.has("shader-f16"),
      timestamps: features.has("timestamp-query"),
      binding_bytes: Math.min(limits.maxStorageBufferBindingSize, limits.maxBufferSize, 2 ** 32 - 16),
      workgroup_bytes: limits.maxComputeWorkgroupStorageSize,
      integer_dots: navigator.gpu.wgslLanguageFeatures.has("packed_4x8_integer_dot_product"),
      dialect: "standard",
    },
  };
}

/** The largest difference in any output, as a fraction of that output's largest value. */
function errorOf(outputs, expected) {
  return Math.max(...Object.entries(expected).map(([name, wanted]) => {
    let apart = 0, scale = 0;
    wanted.forEach((x, i) => {
      if (outputs[name][i] !== x) apart = Math.max(apart, Math.abs(outputs[name][i] - x));
      if (Number.isFinite(x)) scale = Math.max(scale, Math.abs(x));
    });
    return apart / (scale || 1);
  }));
}

/** Gives a function that times a pass: by the GPU's timestamps, or else by the host's clock. */
function clock(device) {
  const submit = (launches, descriptor) => {
    const encoder = device.createCommandEncoder();
    recordPass(encoder, launches, descriptor);
    device.queue.submit([encoder.finish()]);
    return device.queue.onSubmittedWorkDone();
  };
  if (!device.features.has("timestamp-query")) {
    return async (launches) => (await wall(() => submit(launches))) - (await wall(() => submit([])));
  }
  const { QUERY_RESOLVE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
  const querySet = device.createQuerySet({ type: "timestamp", count: 2 });
  const ticks = device.createBuffer({ size: 16, usage: QUERY_RESOLVE | COPY_SRC });
  const readback = device.createBuffer({ size: 16, usage: MAP_READ | COPY_DST });
  return async (launches) => {
    await submit(launches, { timestampWrites: { querySet, beginningOfPassWriteIndex: 0, endOfPassWriteIndex: 1 } });
    const encoder = device.createCommandEncoder();
    encoder.resolveQuerySet(querySet, 0, 2, ticks, 0);
    encoder.copyBufferToBuffer(ticks, 0, readback, 0, 16);
    device.queue.submit([encoder.finish()]);
    await readback.mapAsync(GPUMapMode.READ);
    const [start, end] = new BigUint64Array(readback.getMappedRange());
    readback.unmap();
    return Number(end - start) / 1e6;
  };
}

async function wall(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** The median of what `time` gives, over at least three calls. */
async function settled(time, duration = 0) {
  const times = [], start = performance.now();
  while (times.length < 3 || performance.now() - start < duration) times.push(await time());
  return median(times);
}

/** The time of these launches, run back to back until the clock can resolve them. */
async function timeLaunches(timePass, launches) {
  let many = launches;
  while (many.length < 4096 && (await timePass(many)) < LEAST_MS) many = [...many, ...many];
  return (Math.max(0, await settled(() => timePass(many))) * launches.length) / many.length;
}

async function timeProgram(model, name, sample, timePass) {
  const program = model.programs[name], { launches, step, fingerprint } = model.manifest.programs[name];
  const inputs = model.manifest.decoder ? { input_ids: sample.input_ids.slice(0, step.seq) } : sample;
  const once = () => wall(() => program.step(inputs, step.past));
  say(`Timing the ${name} step…`, 0);
  await settled(once, WARM_UP_MS);
  const step_ms = await settled(once, TIMING_MS);
  const gpu_ms = model.device.features.has("timestamp-query") ? await timeLaunches(timePass, program.launches) : null;
  const each = new Map(), kernels = Map.groupBy(program.launches, (_, i) => launches[i].kernel);
  for (const [kernel, own] of kernels) {
    say(`Timing the ${name} step's kernels…`, each.size / kernels.size);
    each.set(kernel, (await timeLaunches(timePass, own)) / own.length);
  }
  const shapes = Object.fromEntries(Object.entries(program.inputs).map(([input, { shape }]) => [input, shape]));
  return { step, shapes, fingerprint, step_ms, gpu_ms, launch_ms: launches.map(({ kernel }) => each.get(kernel)) };
}

function showKernels(title, launches, { launch_ms, gpu_ms }) {
  const total = launch_ms.reduce((a, b) => a + b, 0);
  const rows = [...Map.groupBy(launches.keys(), (i) => launches[i].kernel).values()]
    .map((own) => ({ name: launches[own[0]].name, count: own.length, ms: launch_ms[own[0]] }))
    .sort((a, b) => b.ms * b.count - a.ms * a.count)
    .map(({ name, count, ms }) => {
      const share = Object.assign(element("meter", ""), { value: (ms * count) / (total || 1) });
      const ops = name.split(/(?<=[+|])/).flatMap((op) => [op, element("wbr", "")]);
      const cells = [element("span", "", ...ops), `×${count}`, milliseconds(ms), `${Math.round(100 * share.value)}%`, share];
      return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
    });
  const headings = ["Kernel", "Runs", "Each", "Share", ""].map((text) => element("th", "", text));
  const note = `${milliseconds(total)} in all${gpu_ms === null ? ", by the host's clock" : ""}`;
  byId("kernels").append(element("section", "",
    element("h2", "", `${title} `, element("small", "", note)),
    element("table", "", element("tr", "", ...headings), ...rows)));
}

async function main() {
  const model = await load(new URL(".", import.meta.url), { onProgress: (x) => say("Loading the weights…", x) });
  const { manifest } = model, device = describe(model.adapter);
  byId("model").textContent = document.title = manifest.model;
  byId("device").textContent = `Compiled for ${manifest.compiled_for.name}, running on ${device.name}`;
  byId("software").hidden = !device.target.software;
  byId("random").hidden = !manifest.random_weights;

  say("Checking the sample…");
  const sample = await model.sample(), { bound } = manifest.sample;
  const error = errorOf(await model.run(sample.inputs), sample.outputs), right = error <= bound;
  const figures = `error ${error.toExponential(1)}, bound ${bound.toExponential(1)}`;
  card("Sample", right ? "✓ matches" : "✗ wrong", figures, right ? "good" : "bad");

  const programs = {}, timePass = clock(model.device);
  for (const [name, { launches, step }] of Object.entries(manifest.programs)) {
    const times = (programs[name] = await model.onDevice(() => timeProgram(model, name, sample.inputs, timePass)));
    const title = { main: "Step", prefill: `Prefill, ${step.seq} tokens`, decode: `Decode, past ${step.past}` }[name];
    const onDevice = times.gpu_ms === null ? "" : `, ${milliseconds(times.gpu_ms)} on the device`;
    card(title, milliseconds(times.step_ms), `${launches.length} launches${onDevice}`, right ? "" : "wrong");
    showKernels(title, launches, times);
  }

  const { compiled_for, profile } = manifest;
  const record = { ...device, model: manifest.model, compiled_for, profile, sample: { error, bound }, programs };
  byId("save").href = URL.createObjectURL(new Blob([JSON.stringify(record, null, 1)], { type: "application/json" }));
  byId("done").hidden = false;
  say("");
}

main()
  .catch((error) => byId("status").replaceChildren(element("span", "bad", `✗ ${error.message}`)))
  .finally(() => (byId("progress").hidden = true));
