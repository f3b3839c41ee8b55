// Finding the files in what was dropped or chosen. Each is { name, file }, or { name, error }.

import { ask } from "./locum.js";

const HEADER_BYTES = 2 ** 20;
const HIDDEN = /(^|\/)(\.|(__MACOSX|@eaDir|\$RECYCLE\.BIN)\/)/;
export const UNREADABLE = "The browser cannot read this file. It may have been moved or changed: add it again.";

/** The files of a drop, with those inside its folders. */
export async function dropped(transfer) {
  // The browser withdraws the items as soon as the event has been handled.
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const tops = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const found = [];
  for (const [entry, file] of tops) {
    if (entry?.isDirectory) await walk(entry, found);
    else if (file) found.push({ name: file.name, file });
  }
  return found;
}

export const chosen = (files) => [...files].map((file) => ({ name: file.webkitRelativePath || file.name, file }));

async function walk(entry, found) {
  const name = entry.fullPath.slice(1);
  try {
    if (entry.isFile) return found.push({ name, file: await new Promise((...done) => entry.file(...done)) });
    const reader = entry.createReader();
    // One call gives a hundred entries at most.
    for (let part; (part = await new Promise((...done) => reader.readEntries(...done))).length; ) {
      for (const child of part) await walk(child, found);
    }
  } catch {
    found.push({ name, error: entry.isFile ? UNREADABLE : "The browser cannot read this folder." });
  }
}

/** Less what a folder holds besides images. A file that was given by itself always gets a row. */
export async function imagesAmong(found, suffixes) {
  const images = [];
  for (const item of found) {
    const name = item.name.toLowerCase();
    const isAlone = !name.includes("/");
    if (!isAlone && HIDDEN.test(item.name.slice(item.name.indexOf("/")))) continue;
    if (isAlone || item.error || suffixes.some((end) => name.endsWith(end)) || (await isDicom(item.file))) {
      images.push(item);
    }
  }
  const order = new Intl.Collator(undefined, { numeric: true });
  return images.some(({ name }) => name.includes("/")) ? images.sort((a, b) => order.compare(a.name, b.name)) : images;
}

/** With each folder's slices as one { name, slices }, by the rule that `locum predict` follows. */
export async function asCases(images) {
  const folderOf = ({ name }) => name.slice(0, Math.max(0, name.lastIndexOf("/")));
  const kinds = new Map();
  for (const image of images) {
    if (!image.file || !(/\.dcm$/i.test(image.name) || (await isDicom(image.file)))) continue;
    const body = await image.file.slice(0, HEADER_BYTES).arrayBuffer().catch(() => "");
    kinds.set(image, await ask("api/kind", { body, seconds: 120 }));
  }
  const series = new Map(images.filter((image) => kinds.get(image)?.is_slice).map((image) => [folderOf(image), []]));
  return images.flatMap((image) => {
    const [kind, slices] = [kinds.get(image), series.get(folderOf(image))];
    // A damaged file counts, so that no slice is lost without a word.
    if (!slices || !(kind?.is_slice || kind?.is_damaged)) return image;
    return slices.push(image.file) === 1 ? { name: folderOf(image) || `the series of ${image.name}`, slices } : [];
  });
}

/** By its mark, or by its first tag, since a DICOM file often has no suffix. */
async function isDicom(file) {
  if (file.name === "DICOMDIR") return false;
  try {
    const start = String.fromCharCode(...new Uint8Array(await file.slice(0, 132).arrayBuffer()));
    return start.slice(128) === "DICM" || /^[\x02\x08]\0[^]\0/.test(start);
  } catch {
    return true; // so that it gets a row with its error
  }
}
