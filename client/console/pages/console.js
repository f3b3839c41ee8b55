// The console's frame. The server writes the Models, Monitor and Sharing pages, with their text escaped.

import { $, ask, element, request } from "./locum.js";
import { fetchPicture, showDesk } from "./label.js";

const POLL_MILLISECONDS = 1500;

let models = null; // the newest and the one in use, when the page was drawn
let isOrdering = false;

function say(place, text) {
  place.hidden = !text;
  if (place.textContent !== text) place.textContent = text ?? "";
}

const address = () => (/^#(models(\/\d+)?|monitor|sharing)$/.test(location.hash) ? location.hash.slice(1) : "label");

async function draw() {
  const wanted = address();
  const name = wanted.split("/")[0];
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  $("#label").hidden = name !== "label";
  $("#page").hidden = name === "label";
  if (name === "label") return showDesk((problem) => say($("#failure"), problem));
  try {
    const html = await (await request(wanted)).text();
    if (wanted !== address()) return;
    for (const old of $("#page").querySelectorAll("img")) URL.revokeObjectURL(old.src);
    $("#page").innerHTML = html;
    for (const image of $("#page").querySelectorAll("img[data-picture]")) {
      fetchPicture(image.dataset.picture, { small: "" }).then(
        (source) => (image.src = source),
        () => image.replaceWith(element("p", { className: "muted" }, "This image can no longer be read.")),
      );
    }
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
    // A page that is being read is not swapped for another model's.
    const now = `${site.newest} ${site.in_use}`;
    if (models && models !== now && !isOrdering) $("#stale")?.removeAttribute("hidden");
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

$("#page").onclick = async ({ target }) => {
  const { action, number, question, busy } = target.dataset;
  if (action === "print") return print();
  if (action === "reload") return open();
  if (!action || isOrdering || (question && !confirm(question))) return;
  isOrdering = target.disabled = true;
  if (busy) target.textContent = busy;
  const failure = await request("models", { json: { action, number: Number(number) } }).then(() => "", (problem) => problem.message);
  await open();
  isOrdering = false;
  if (failure) say($("#failure"), failure);
  $("#page h1")?.focus();
};

onhashchange = open;
draw();
keepLooking();
