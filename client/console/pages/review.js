// The Review page: a grid of labelled images, any of which opens to be changed.
// Its filters and its page are in the address, so that Back and Reload keep them.

import { Labeller, marksOf, titleOf } from "./labeller.js";
import { $, ask, download, element, request, say } from "./locum.js";
import { person } from "./person.js";
import { showThumbnails } from "./pictures.js";

const TYPING_MILLISECONDS = 250;
const DEEDS = { first: "", change: "changed to ", "second look": "at a second look, " };

let gallery = null;
let opened = null; // the button of the tile in the editor
let typing = null;

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const title = (label) => titleOf(label, gallery.classes);
const sorted = (label) => (marksOf(label).size ? JSON.stringify([...marksOf(label)].sort()) : label);
const standing = ({ label, disputed }) => (disputed.length ? `${disputed.map(title).join(" or ")}?` : label ? title(label) : "Skipped");
const complain = (problem) => say($("#editor-problem"), `That was not saved. ${problem.message}`);
const labeller = new Labeller($("#editor"), save, complain);

export async function showReview() {
  const address = location.hash;
  const filters = new URLSearchParams(address.slice("#review?".length));
  try {
    const found = await ask("review", { query: filters });
    if (address !== location.hash) return;
    gallery = found;
    drawFilters(filters);
    drawTiles();
  } catch (problem) {
    say($("#failure"), problem.message);
  }
}

function drawFilters(filters) {
  const { elements } = $("#filters");
  const fill = (select, pairs) => select.replaceChildren(new Option("any", ""), ...pairs.map((pair) => new Option(...pair)));
  fill(elements.label, [...gallery.classes.map(({ name, title }) => [title, name]), ...(gallery.findings ? [["no finding", "no finding"]] : [])]);
  fill(elements.who, gallery.people.map((name) => [name, name]));
  for (const field of elements) if (!(typing && field.type === "search")) field.value = filters.get(field.name) ?? "";
}

function drawTiles() {
  const { tiles, matching, total, page, pages, second_looks } = gallery;
  const some = matching === total ? count(total, "image") : `${matching.toLocaleString("en")} of ${count(total, "image")}`;
  $("#found").textContent = total ? `${some}, the latest first. Choose one to change its label.` : "No image has been labelled or skipped yet.";
  $("#second-looks").hidden = !second_looks;
  $("#second-looks a").textContent = `Take a blind second look at ${count(second_looks, "held-out label")}.`;
  $("#tiles").replaceChildren(...tiles.map((tile) => drawTile(element("button"), tile)));
  showThumbnails($("#tiles"));
  $("#pager").hidden = pages === 1;
  $("#pager span").textContent = `Page ${page.toLocaleString("en")} of ${pages.toLocaleString("en")}`;
  $("#previous").disabled = page === 1;
  $("#next").disabled = page === pages;
}

function drawTile(button, tile) {
  const picture = tile.is_gone ? element("span", { className: "muted" }, "This image has left the folder.") : ($("img", button) ?? element("img", { alt: "" }));
  picture.dataset.picture = tile.picture;
  const marks = [
    tile.disputed.length > 0 && ["disagreement", "bad"],
    tile.is_changed && ["changed", "warn"],
    tile.purpose === "check" && ["held out", ""],
    tile.in_table && !tile.is_changed && ["table", ""],
  ];
  const badges = marks.filter(Boolean).map(([text, tone]) => element("span", { className: `badge ${tone}` }, text));
  button.replaceChildren(picture, element("strong", {}, standing(tile)), element("small", {}, tile.name), element("span", {}, ...badges));
  return Object.assign(button, { title: `${standing(tile)}: ${tile.name}`, disabled: tile.is_gone, onclick: () => edit(button, tile) });
}

function edit(button, tile) {
  opened = button;
  const said = tile.history.map(({ who, label, kind, time }) => {
    const deed = label ? DEEDS[kind] + title(label) : kind === "change" ? "took the label away" : "skipped";
    return `${who}: ${deed}, ${new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
  });
  const lines = [...(tile.in_table ? [`The site's table: ${title(tile.in_table)}`] : []), ...said];
  const cautions = [
    tile.in_table && "A change here overrules the table, and does not alter its file.",
    tile.purpose === "check" && "This label judges the models, so their verdicts will say that it was changed.",
  ];
  $("#present").textContent = standing(tile);
  $("#history").replaceChildren(...lines.map((line) => element("li", {}, line)));
  say($("#caution"), cautions.filter(Boolean).join(" "));
  say($("#editor-problem"), "");
  labeller.showClasses(gallery, tile.label);
  $("#editor").showModal();
  labeller.show(tile);
}

/** The tile stays where it is, even if it no longer passes the filters. */
async function save(label) {
  const [button, tile] = [opened, labeller.card];
  if (sorted(label) !== sorted(tile.label) || tile.disputed.length) {
    const json = { who: person.name, picture: tile.picture, seen: tile.seen, label };
    const changed = await ask("review", { json }).catch((problem) => {
      if (problem.status === 409) showReview();
      throw problem;
    });
    for (const [name, mark] of gallery.findings ? marksOf(changed.label) : [[changed.label, changed.label]]) {
      if (mark && !gallery.classes.some((each) => each.name === name)) gallery.classes.push({ name, title: name, teaching: 0, held_out: 0 });
    }
    drawTile(button, changed);
  }
  $("#new-class").close();
  if (labeller.card === tile) $("#editor").close();
}

function go(page) {
  typing = clearTimeout(typing);
  const filters = new URLSearchParams([...new FormData($("#filters")), ["page", page > 1 ? page : ""]].filter(([, value]) => value));
  location.hash = filters.size ? `review?${filters}` : "review";
  if (page) $("#review-page").scrollIntoView();
}

$("#filters").onsubmit = (event) => (event.preventDefault(), go());
$("#filters").oninput = ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(go, target.type === "search" ? TYPING_MILLISECONDS : 0);
};
$("#previous").onclick = () => go(gallery.page - 1);
$("#next").onclick = () => go(gallery.page + 1);
$("#close").onclick = () => $("#editor").close();
$("#unlabel").onclick = () => save("").catch(complain);
$("#download").onclick = async ({ target }) => {
  target.disabled = true;
  try {
    download(await (await request("labels.csv")).blob(), "labels.csv");
  } catch (problem) {
    say($("#failure"), problem.message);
  }
  target.disabled = false;
};
