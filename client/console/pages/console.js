// The console's frame. The server writes the Models, Monitor and Sharing pages, with their text escaped.

import { $, ask, request, say } from "./locum.js";
import { showLabeller } from "./label.js";
import { actions, showChoices, listenForActions } from "./models.js";
import { person } from "./person.js";
import { showThumbnails } from "./pictures.js";
import { showReview } from "./review.js";

const POLL_MILLISECONDS = 1500;

let models = null; // the newest, its verdict and the one in use, when the page was drawn

const PAGES = /^#(label\/second-look|review(\?.*)?|models(\/\d+)?|monitor|sharing)$/;
const address = () => (PAGES.test(location.hash) ? location.hash.slice(1) : "label");

async function draw() {
  const wanted = address();
  const [name] = wanted.split(/[/?]/);
  const show = { label: showLabeller, review: showReview }[name];
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  for (const dialog of document.querySelectorAll("main dialog")) dialog.close();
  for (const id of ["label", "review"]) $(`#${id}-page`).hidden = id !== name || !person.name;
  $("#introduction").hidden = !show || Boolean(person.name);
  $("#page").hidden = Boolean(show);
  if (show) return person.name ? show() : $("#who").focus();
  try {
    const html = await (await request(wanted)).text();
    if (wanted !== address()) return;
    $("#page").innerHTML = html;
    showThumbnails($("#page"));
    showChoices();
  } catch (problem) {
    $("#page").replaceChildren();
    say($("#failure"), problem.message);
  }
}

async function open() {
  say($("#failure"), "");
  await Promise.all([draw(), look()]);
}

async function look() {
  try {
    const site = await ask("overview");
    document.title = `${site.site} · Locum console`;
    $("#site").textContent = site.site;
    $("#footer").textContent = site.footer;
    const standing = $("#standing");
    standing.textContent = site.in_use ? `Model ${site.in_use} is in use.` : "No model is in use.";
    if (site.newest && site.newest !== site.in_use) standing.append(` Model ${site.newest} is the latest.`);
    if (site.is_working) standing.append(" Updating…");
    say($("#problem"), site.problem);
    $("#notice").hidden = !site.notice || address() === "monitor";
    const images = site.disputed === 1 ? "an image. It is not used" : `${site.disputed} images. They are not used`;
    say($("#disputed span"), `People disagree on the label of ${images} until someone chooses.`);
    $("#disputed").hidden = !site.disputed || address().includes("state=disputed");
    // A page that is being read is not swapped for another model's.
    const now = `${site.newest} ${site.in_use} ${site.verdict}`;
    if (models && models !== now && !actions.isBusy) $("#stale")?.removeAttribute("hidden");
    models = now;
  } catch (problem) {
    say($("#problem"), problem.message);
    return problem.status;
  }
}

async function keepLooking() {
  // Whoever has just declined to sign in is not asked again until they act.
  if (!document.hidden && (await look()) === 401) return;
  setTimeout(keepLooking, POLL_MILLISECONDS);
}

$("#page").onclick = ({ target: { dataset } }) => {
  if (dataset.action === "print") print();
  if (dataset.action === "reload") open();
};

listenForActions($("#page"), open);

$("#page").addEventListener("click", ({ target: { dataset } }) => {
  if (dataset.dismiss) request("monitor", { json: { first: Number(dataset.dismiss) } }).then(open, (problem) => say($("#failure"), problem.message));
});

onhashchange = person.onChange = open;
draw();
keepLooking();
