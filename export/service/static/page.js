// The workstation's page: its controls, and the list of results.

import { Batch, isWaiting } from "./batch.js";
import { alertsOf, card } from "./card.js";
import { asCases, chosen, dropped, imagesAmong } from "./files.js";
import { $, download, element, say } from "./locum.js";
import { Service } from "./service.js";
import { table } from "./table.js";

const PAGE = 50; // results shown at first, and after each "Show more"
const FEW = 3; // Up to this many files added at once are shown in full.
const FILTERS = {
  All: () => true,
  Alerts: (entry) => alertsOf(entry).length > 0,
  Unfamiliar: ({ result }) => result?.flag === "unfamiliar" && !result.foreign,
  Uncertain: ({ result }) => result?.flag === "uncertain",
  "Wrong kind": ({ result }) => result?.foreign,
  Errors: (entry) => entry.error,
};

let listed = []; // the entries as they are shown: the latest addition first
let cards = new Map(); // of the entries that are on the page
let awaited = null; // the first entry of the latest addition, until it has been brought into view
let [filter, shown, isSaved, drawing] = ["All", PAGE, true, null];

const files = (count, noun = service.model?.volumes ? "case" : "file") => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const service = new Service(() => {
  cards.clear();
  drawSoon();
});
const batch = new Batch(service, (entry) => {
  cards.delete(entry);
  isSaved = false;
  drawSoon();
});
const buttons = Object.keys(FILTERS).map((name) => element("button", { name, onclick: () => show(name) }));

function show(name) {
  [filter, shown] = [name, PAGE];
  draw();
}

function drawSoon() {
  drawing ??= setTimeout(draw, 100);
}

function draw() {
  clearTimeout(drawing);
  drawing = null;
  const count = (test) => listed.reduce((sum, entry) => sum + Boolean(test(entry)), 0);
  const tests = [isWaiting, FILTERS.Errors, FILTERS["Wrong kind"], (entry) => entry.canRetry];
  const [waiting, failed, foreign, retries] = tests.map(count);
  const classified = listed.length - waiting - failed - foreign;
  const review = foreign ? `, ${foreign.toLocaleString("en")} to review` : "";
  const progress = `${classified.toLocaleString("en")} of ${files(listed.length)} classified${review}`;
  $("#batch").hidden = !listed.length;
  $("#count").textContent = waiting ? `${progress}, ${waiting.toLocaleString("en")} waiting` : progress;
  Object.assign($("#progress"), { max: listed.length || 1, value: listed.length - waiting - retries });
  Object.assign($("#retry"), { hidden: !retries, textContent: `Retry ${files(retries)}` });
  say($("#finished"), waiting ? " " : progress); // A hidden status is not read aloud.
  const outdated = batch.outdated().length;
  say($("#rerun"), outdated && `Run ${files(outdated)} again with the new model`);
  $("#filters").hidden = listed.length <= FEW && filter === "All";
  for (const button of buttons) {
    const found = count(FILTERS[button.name]);
    button.textContent = `${button.name} ${found.toLocaleString("en")}`;
    button.ariaPressed = button.name === filter;
    button.hidden = !found && button.name === "Uncertain" && Boolean(service.model?.findings);
    button.disabled = !found && button.name !== filter;
  }
  const matches = listed.filter(FILTERS[filter]);
  drawCards(matches.slice(0, shown));
  // On a small screen, the result of what was just added lies below the controls.
  if (awaited && !isWaiting(awaited)) {
    cards.get(awaited)?.querySelector("summary").scrollIntoView({ block: "nearest" });
    awaited = null;
  }
  const left = matches.length - shown;
  Object.assign($("#more"), { hidden: left <= 0, textContent: `Show more (${left.toLocaleString("en")} left)` });
}

/** A card that has not changed stays in place, and so keeps the keyboard's focus. */
function drawCards(entries) {
  cards = new Map(entries.map((entry) => [entry, cards.get(entry) ?? card(entry, service.model, () => batch.rerun([entry]))]));
  const [list, wanted] = [$("#results"), new Set(cards.values())];
  for (const child of [...list.children]) if (!wanted.has(child)) child.remove();
  let next = list.firstElementChild;
  for (const each of wanted) {
    if (each === next) next = next.nextElementSibling;
    else list.insertBefore(each, next);
  }
}

async function add(finding) {
  const found = await finding;
  if (!service.model) return;
  let entries = await imagesAmong(found, service.model.suffixes);
  const others = found.length - entries.length;
  if (service.model.volumes) {
    say($("#left-out"), `Looking for series among ${files(entries.length, "file")}…`);
    entries = await asCases(entries).catch(({ message }) => say($("#left-out"), `Nothing was added. ${message}`));
    if (!entries) return;
  }
  $("#left-out").hidden = entries.length > 0 && !others;
  $("#left-out").textContent = entries.length
    ? `${files(others, "file")} in the folder ${others === 1 ? "is not an image, and was" : "are not images, and were"} left out.`
    : "There is no image in that.";
  if (!entries.length) return;
  for (const entry of entries) entry.isAmongFew = entries.length <= FEW;
  [awaited] = entries;
  listed = entries.concat(listed);
  isSaved = false;
  batch.add(entries);
  show("All");
}

function save() {
  download(table(batch.entries, service.model), "predictions.csv");
  isSaved = true;
}

function clear() {
  const loss = isSaved ? "" : " The table has not been downloaded since it last changed.";
  if (!confirm(`Clear the results of ${files(listed.length)}?${loss}`)) return;
  batch.clear();
  listed = [];
  $("#left-out").hidden = true;
  show("All");
  $("#choose-files").focus();
}

async function retry() {
  if (await service.check()) batch.retry();
}

$("#filters").append(...buttons);
$("#download").onclick = save;
$("#rerun").onclick = () => batch.rerun();
$("#clear").onclick = clear;
$("#retry").onclick = $("#reconnect").onclick = retry;
$("#more").onclick = () => {
  shown += PAGE;
  draw();
};
for (const kind of ["files", "folder"]) {
  $(`#choose-${kind}`).onclick = () => $(`#${kind}`).click();
  $(`#${kind}`).onchange = ({ target }) => {
    add(chosen(target.files));
    target.value = "";
  };
}
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  add(dropped(event.dataTransfer));
};
window.onbeforeunload = (event) => {
  if (listed.length && (!isSaved || listed.some(isWaiting))) event.preventDefault();
};
service.watch();
