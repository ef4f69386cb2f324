// Imports traces with Perfetto's own trace processor, and checks that it keeps all that is in them.
//
//   node perfetto.js FOLDER TRACE...
//
// FOLDER is a release of Perfetto's web interface. Its engine expects to be a browser's worker.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const [folder, ...traces] = process.argv.slice(2);

/** A protobuf varint. @param {number} value @returns {number[]} */
const varint = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...varint(value >>> 7)]);

/** A protobuf field of bytes. @param {number} number @param {Buffer} bytes */
const field = (number, bytes) =>
  Buffer.concat([Buffer.from([...varint((number << 3) | 2), ...varint(bytes.length)]), bytes]);

/** The fields of bytes with this number in a message. @param {Buffer} message @param {number} number */
function fields(message, number) {
  let at = 0;
  const next = () => (message[at] < 128 ? message[at++] : message[at++] - 128 + 128 * next());
  const found = [];
  while (at < message.length) {
    const [tag, value] = [next(), next()];
    if (tag % 8 === 2 && tag >> 3 === number) found.push(message.subarray(at, at + value));
    if (tag % 8 === 2) at += value;
  }
  return found;
}

/** Imports a trace, and gives a function that runs a query whose answer is JSON. @param {string} text */
async function load(text) {
  class XMLHttpRequest {
    open(_method, name) { this.response = fs.readFileSync(path.join(folder, name)); }
    send() {}
  }
  const worker = { XMLHttpRequest, WorkerGlobalScope: {}, location: { href: "" }, Uint8Array, TextDecoder,
    console: { ...console, warn() {} }, crypto, performance, setTimeout };
  worker.self = worker;
  vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);
  await new Promise(setImmediate);
  let replies = [];
  const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
  worker.onmessage({ data: port });

  // The numbers are those of `TraceProcessorRpc` in Perfetto's trace_processor.proto.
  const call = (method, argument) => {
    replies = [];
    port.onmessage({ data: field(1, Buffer.concat([Buffer.from([2 << 3, method]), argument])) });
    return fields(Buffer.concat(replies), 1);
  };
  call(1, field(101, Buffer.from(text)));
  call(2, Buffer.alloc(0));
  return (sql) => {
    const [result] = fields(call(3, field(103, field(1, Buffer.from(sql))))[0], 203);
    assert.equal(fields(result, 2).join(), "");
    return JSON.parse(fields(fields(result, 3)[0], 5)[0].toString().slice(0, -1));
  };
}

const SLICES = `select json_group_array(thread.name || ': ' || slice.name) from slice
  join thread_track on track_id = thread_track.id join thread using (utid) where dur > 0`;
const COMPLAINTS = `select json_group_array(name) from stats where value > 0 and severity != 'info'`;

async function check(file) {
  const text = fs.readFileSync(file, "utf8");
  const events = JSON.parse(text).traceEvents;
  const all = (phase) => events.filter((event) => event.ph === phase);
  const track = (span) => all("M").find((it) => it.name === "thread_name" && it.tid === span.tid).args.name;
  const expected = all("X").map((span) => `${track(span)}: ${span.name}`).sort();
  const query = await load(text);
  assert.ok(expected.length > 0);
  assert.deepEqual(query(SLICES).sort(), expected);
  assert.deepEqual(query(COMPLAINTS), []);
  assert.equal(query("select json(count(*)) from flow"), all("f").length);
  console.log(`${path.basename(file)}: all ${expected.length} spans and ${all("f").length} arrows are kept`);

  // On one track, spans that overlap must be lost, or this processor would prove nothing.
  if (path.basename(file) === "overlap.json") {
    const flattened = text.replaceAll(/"tid":\d{2,}/g, `"tid":${all("X")[0].tid}`);
    const kept = (await load(flattened))(SLICES).length;
    console.log(`on one track, ${kept} would be`);
    assert.ok(kept < expected.length);
  }
}

(async () => {
  for (const file of traces) await check(file);
})();
