// The files that were added, and their way through the service, one at a time.
// An entry has a `name` and a `file`, or a series' `slices`. It waits until it has a `result`, or an `error`.
// One that is run again keeps what it had under `earlier`, and gets that back if the run fails.

import { UNREADABLE } from "./files.js";
import { Problem, ask } from "./locum.js";

const KEPT_PREVIEWS = 1000; // A later one is fetched again when it is looked at.

export const isWaiting = (entry) => !entry.result && !entry.error;

export class Batch {
  entries = [];
  #queue = [];
  #isWorking = false;

  /** `service` learns of the model, and `onChange` of each entry that has changed. */
  constructor(service, onChange) {
    Object.assign(this, { service, onChange });
  }

  add(entries) {
    this.entries = this.entries.concat(entries);
    this.#enqueue(entries.filter(isWaiting));
  }

  retry() {
    const failed = this.entries.filter((entry) => entry.canRetry);
    for (const entry of failed) this.#change(entry, { error: null, canRetry: false });
    this.#enqueue(failed);
  }

  /** Those of these entries that an earlier model answered. */
  outdated(entries = this.entries) {
    return entries.filter(({ result, model }) => result && model !== this.service.model);
  }

  rerun(entries) {
    const outdated = this.outdated(entries);
    for (const entry of outdated) {
      const { result, model } = entry;
      this.#change(entry, { earlier: { result, model }, result: null, remark: null });
    }
    this.#enqueue(outdated);
  }

  clear() {
    this.entries = [];
    this.#queue = [];
  }

  async #enqueue(entries) {
    this.#queue = [...entries].reverse().concat(this.#queue); // The next one is last.
    if (this.#isWorking) return;
    this.#isWorking = true;
    while (this.#queue.length) await this.#classify(this.#queue.pop());
    this.#isWorking = false;
  }

  async #classify(entry) {
    try {
      const { result, csv, preview, model } = await send(entry, "api/predict", { name: entry.name }, this.service.model);
      this.#change(entry, {
        model: this.service.learn(model),
        cells: csv.cells,
        result: result.error ? null : result,
        error: result.error,
        heatMaps: new Map(),
        mapped: null,
        preview: this.entries.length - this.#queue.length <= KEPT_PREVIEWS ? preview : null,
      });
    } catch (problem) {
      this.#fail(entry, problem);
      // If the service is really away, the others need not each find that out.
      if (problem.isOutage && !(await this.service.check(problem))) {
        for (const other of this.#queue.splice(0)) this.#fail(other, problem);
      }
    }
  }

  #fail(entry, { message, isOutage, status }) {
    if (entry.earlier) this.#change(entry, { result: entry.earlier.result, earlier: null, remark: `It could not be run again. ${message}` });
    else this.#change(entry, { error: message, canRetry: Boolean(isOutage) || status === 408 || status >= 500 });
  }

  #change(entry, fields) {
    this.onChange(Object.assign(entry, fields));
  }
}

let latest = Promise.resolve();

/** A volume waits for the one before it, since the service has room for only one. */
export function send(entry, path, query, model) {
  const go = () => upload(entry, path, query, model);
  return model.volumes ? (latest = latest.then(go, go)) : go();
}

async function upload({ file, slices }, path, query, model) {
  if (slices) [file, query] = [new Blob(slices.flatMap(withLength)), { ...query, series: "" }];
  if (file.size > model.max_bytes) throw new Problem(`It is larger than ${model.max_bytes / 2 ** 20} MB.`);
  // Read first, or a file that has gone would look like a service that has.
  const body = await file.arrayBuffer().catch(() => {
    throw new Problem(UNREADABLE);
  });
  return ask(path, { query, body, seconds: 120 + Math.ceil(file.size / 20_000) });
}

function withLength(file) {
  const length = new DataView(new ArrayBuffer(4));
  length.setUint32(0, file.size, true);
  return [length, file];
}
