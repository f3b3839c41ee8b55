// The Label page: one image after another, as the site deals them to this person.

import { Labeller } from "./labeller.js";
import { $, ask, say } from "./locum.js";
import { person } from "./person.js";
import { fetchAhead } from "./pictures.js";

const CHECK_EVERY = 4;
const WAIT_MILLISECONDS = 2000;

let isBusy = false;
let waiting = null;

function complain(problem) {
  $("#saved").textContent = "";
  say($("#failure"), `That was not saved. ${problem.message}`);
}

const labeller = new Labeller($("#labeller"), (label, title) => answer("label", `Saved ${labeller.card.name} as ${title}.`, label), complain);

export async function showLabeller() {
  const showing = $("#showing");
  if (location.hash === "#label/second-look") showing.value = "recheck";
  else if (showing.value === "recheck") showing.value = "both";
  const query = { who: person.name, showing: showing.value };
  await exchange({ query }).catch((problem) => say($("#failure"), problem.message));
}

function answer(action, saved, label = "") {
  const about = { picture: labeller.card?.picture ?? "", is_second_look: labeller.card?.purpose === "recheck" };
  return exchange({ json: { who: person.name, showing: $("#showing").value, action, label, ...about } }, saved);
}

/** Send an answer, or none, and show the next picture. */
async function exchange(options, saved) {
  if (isBusy) return;
  isBusy = true;
  try {
    const state = await ask("label", options);
    say($("#failure"), "");
    if (saved) Object.assign($("#saved"), { textContent: state.remark ?? saved, className: state.remark ? "note warn" : "good" });
    await draw(state, saved ? state.undone : fits(labeller.card) ? labeller.card : null);
  } finally {
    isBusy = false;
  }
}

function fits(card) {
  const showing = $("#showing").value;
  return showing === "both" ? card?.purpose !== "recheck" : card?.purpose === showing;
}

async function draw(state, kept) {
  const isCheck = state.given % CHECK_EVERY === CHECK_EVERY - 1;
  const queue = [...(isCheck ? state.to_check : []), ...state.to_teach, ...state.to_check, ...state.to_recheck];
  const card = kept ?? queue[0] ?? null;
  // Marks that are not saved yet stay for as long as their picture does.
  if (!card || card !== labeller.card) labeller.showClasses(state, card?.label ?? "");
  $("#labeller").hidden = !state.is_ready;
  $("#blind").hidden = card?.purpose !== "recheck";
  $("#tally").textContent = `${person.name} has given ${state.given} ${state.given === 1 ? "label" : "labels"}.`;
  $("[value=recheck]").textContent = `labels for a second look (${state.second_looks})`;
  say($("#held-back"), state.held_back);
  say($("#idle"), card ? "" : whyIdle(state));
  clearTimeout(waiting);
  if (!card) waiting = setTimeout(() => $("#label-page").hidden || showLabeller(), WAIT_MILLISECONDS);
  fetchAhead([card ?? [], queue].flat().map(({ picture }) => picture));
  await labeller.show(card);
}

function whyIdle({ is_ready, is_coming, with_others }) {
  if (is_coming) return "The site is looking through its images. They will appear here.";
  if (!is_ready) return "Images appear here once this site has received a model from the study. Keep “locum site start” running for that.";
  if (with_others) return "Other people have the remaining images of this kind before them.";
  if ($("#showing").value === "recheck") return "No label waits for a second look. Each held-out label that a model disputes is offered once.";
  return "No image of this kind waits for a label. More appear here as the site finds them.";
}

$("#skip").onclick = () => labeller.card && answer("skip", `Skipped ${labeller.card.name}.`).catch(complain);
$("#undo").onclick = () => answer("undo", "Undone.").catch((problem) => say($("#failure"), problem.message));
$("#showing").onchange = ({ target }) => {
  history.replaceState(null, "", target.value === "recheck" ? "#label/second-look" : "#label");
  showLabeller();
};
