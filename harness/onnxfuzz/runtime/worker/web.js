// Run cases on onnxruntime-web: `node web.js PACKAGE`. Each line of input is a batch, and gets one line of replies.
// That line starts with a mark, because the runtime prints warnings to the same stream.
// The runtime works in a thread, so the main one is free to end a case that loops and to see the harness go.
"use strict";

const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads");

const LOOK_MILLISECONDS = 20;
// A look costs less than this itself. However busy the machine is, a thread that can run does so within this many looks.
const IDLE_MICROSECONDS = 2000;
const IDLE_LOOKS = 25;
const REPLY_MARK = "\n\x1e";
// Of an instance with several threads. A refusal leaks, since this build unwinds no stack.
const LIFETIME = 1000;
// Past the end of the heap of an idle runtime, for the sessions of ordinary cases.
const RESTORED_SPARE = 1 << 20;
const HIGHEST_RANK = 32;
const LARGEST_RETURNED = 1 << 26;
// By ONNX's number for each element type.
const TYPES = {
  1: ["float32", Float32Array], 2: ["uint8", Uint8Array], 3: ["int8", Int8Array], 4: ["uint16", Uint16Array],
  5: ["int16", Int16Array], 6: ["int32", Int32Array], 7: ["int64", BigInt64Array], 8: ["string"],
  9: ["bool", Uint8Array], 10: ["float16", globalThis.Float16Array ?? Uint16Array], 11: ["float64", Float64Array],
  12: ["uint32", Uint32Array], 13: ["uint64", BigUint64Array], 21: ["uint4", Uint8Array], 22: ["int4", Int8Array],
};
const CODES = Object.fromEntries(Object.entries(TYPES).map(([code, [name]]) => [name, Number(code)]));

function microseconds() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

/** One instance of the runtime. Its number of threads is fixed when it starts. */
class Engine {
  constructor(threads) {
    this.served = 0;
    this.phase = new Int32Array(new SharedArrayBuffer(4));
    const settings = { threads, phase: this.phase, package: process.argv[2], warmUp: process.argv[3] };
    this.thread = new Worker(__filename, { workerData: settings, stdout: true, stderr: true });
    this.thread.stdout.resume();
    this.thread.stderr.resume();
    this.thread.on("message", (reply) => this.settle(reply));
    this.thread.on("error", (error) => this.settle({ died: String(error) }));
    this.ready = new Promise((resolve) => (this.settle = resolve));
  }

  async answer(request) {
    const started = await this.ready;
    if (started.died) throw new Error(started.died);
    const began = microseconds();
    let [last, idleLooks] = [began, 0];
    const watch = setInterval(() => {
      const now = microseconds();
      [last, idleLooks] = [now, now - last < IDLE_MICROSECONDS ? idleLooks + 1 : 0];
      if ((now - began) / 1e6 > request.seconds) this.settle({ died: "", timedOut: true });
      // When a thread of the pool traps, the others wait for it for ever.
      if (idleLooks > IDLE_LOOKS) this.settle({ died: "", deadlocked: true });
    }, LOOK_MILLISECONDS);
    const reply = await new Promise((resolve) => {
      this.settle = resolve;
      this.thread.postMessage(request);
    });
    clearInterval(watch);
    this.served += 1;
    return { ...reply, atRun: Boolean(this.phase[0]) };
  }
}

const engines = new Map();

async function retire(threads) {
  const engine = engines.get(threads);
  engines.delete(threads);
  await engine.thread.terminate();
}

async function answer(request, fresh) {
  const { threads } = request;
  const served = engines.get(threads)?.served ?? 0;
  // The memory of an instance with other threads cannot be put back under them.
  if (threads > 1 && served > (fresh ? 0 : LIFETIME)) await retire(threads);
  if (!engines.has(threads)) engines.set(threads, new Engine(threads));
  const engine = engines.get(threads);
  const reply = await engine.answer({ ...request, fresh });
  if ("died" in reply) await retire(threads);
  // What earlier cases leaked may be the cause.
  const starved = threads > 1 && engine.served > 1 && /bad_alloc|Failed to allocate|allocate a buffer/.test(reply.refused ?? "");
  return starved ? answer(request, true) : reply;
}

const sessionOf = (request) => request && JSON.stringify([request.threads, request.options]) + request.model;

async function serve() {
  const lines = require("node:readline").createInterface({ input: process.stdin });
  lines.on("close", () => process.kill(process.pid, "SIGKILL"));
  for await (const line of lines) {
    const { requests, fresh } = JSON.parse(line);
    const replies = [];
    const used = new Set();
    for (const [index, request] of requests.entries()) {
      const endsSession = sessionOf(request) !== sessionOf(requests[index + 1]);
      replies.push(await answer({ ...request, endsSession }, fresh && !used.has(request.threads)));
      used.add(request.threads);
    }
    process.stdout.write(REPLY_MARK + JSON.stringify(replies) + "\n");
  }
}

function failure(error) {
  const isTrap = error instanceof WebAssembly.RuntimeError || /call stack size/.test(error?.message);
  return isTrap ? { died: String(error) } : { refused: String(error?.message ?? error) };
}

async function work() {
  let memory;
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, { construct: (Memory, settings) => (memory = new Memory(...settings)) });
  const ort = require(workerData.package);
  ort.env.wasm.numThreads = workerData.threads;
  ort.env.logLevel = "fatal";
  let session = null;

  function toTensor([code, shape, data]) {
    if (shape.some((extent) => extent >= 2 ** 31)) throw new Error("the binding passes extents in 32 bits");
    const [type, Elements] = TYPES[code];
    return new ort.Tensor(type, Elements ? new Elements(new Uint8Array(Buffer.from(data, "base64")).buffer) : data, shape);
  }

  function fromTensor({ type, dims, data }) {
    if (dims.length > HIGHEST_RANK) throw new Error("NumPy cannot hold an output of this rank");
    if (type === "string" || data.byteLength > LARGEST_RETURNED) return [CODES[type], dims, type === "string" ? data : null];
    return [CODES[type], dims, Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64")];
  }

  /** Nothing stops a stray write, so each session starts from the same memory, and no case fails for another's damage. */
  function restore(wholly) {
    const bytes = new Uint8Array(memory.buffer);
    bytes.set(pristine);
    if (wholly) bytes.fill(0, pristine.length);
  }

  async function run({ model, options, feeds, outputs, fresh }) {
    workerData.phase[0] = 0;
    if (!session && workerData.threads === 1) restore(fresh);
    session ??= await ort.InferenceSession.create(Buffer.from(model, "base64"), options);
    workerData.phase[0] = 1;
    const fed = feeds.map(([name]) => name);
    // The binding would drop a feed that overrides a constant, and say nothing.
    if (fed.length !== session.inputNames.length || !fed.every((name) => session.inputNames.includes(name))) {
      return { unfeedable: "the binding feeds exactly the inputs that have no default" };
    }
    let tensors;
    try {
      tensors = Object.fromEntries(feeds.map(([name, value]) => [name, toTensor(value)]));
    } catch (error) {
      return { unfeedable: String(error) };
    }
    const results = await session.run(tensors, [...new Set(outputs)]);
    return { outputs: outputs.map((name) => fromTensor(results[name])) };
  }

  await (await ort.InferenceSession.create(Buffer.from(workerData.warmUp, "hex"))).release();
  const heapEnd = 4 * new Uint32Array(memory.buffer).findLastIndex(Boolean);
  const pristine = new Uint8Array(memory.buffer).slice(0, heapEnd + RESTORED_SPARE);
  parentPort.on("message", async (request) => {
    let reply = await run(request).catch(failure);
    if (request.endsSession && !("died" in reply)) {
      // A trap in freeing belongs to the session that damaged the heap.
      await session?.release().catch((error) => (reply = failure(error)));
      session = null;
    }
    parentPort.postMessage(reply);
  });
  parentPort.postMessage({});
}

if (isMainThread) {
  serve().catch((error) => {
    console.error(String(error.message).split("\n")[0]);
    process.exit(1);
  });
} else {
  work();
}
