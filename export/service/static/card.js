// One file's result. Its probabilities and heat maps are drawn when it is opened.

import { send } from "./batch.js";
import { $, element } from "./locum.js";

const FOREIGN = "It looks blank, like noise or like another kind of picture, so the model gives no answer. That does not mean that it is normal.";
const FLAGS = {
  unfamiliar: "This image is unlike those that the model knows. Do not rely on the result.",
  uncertain: "Uncertain: two classes are too close to call.",
};

const copy = (id) => $(id).content.firstElementChild.cloneNode(true);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const note = (kind, text) => element("p", { className: kind }, text);

export const alertsOf = ({ result }) => result?.alerts ?? [];

export function card(entry, currentModel) {
  const { name, result, model, error } = entry;
  const made = copy("#result");
  const [heading, notes, details] = [$("h2", made), $(".notes", made), $("details", made)];
  $(".name", made).textContent = name;
  if (result) showPreview(made, entry);
  if (!result || result.foreign) {
    made.classList.add("empty");
    $("summary", made).tabIndex = -1;
    heading.textContent = result ? "Not classified: needs review" : error ? "No result" : "Waiting…";
    if (error) notes.append(note("error bad", error));
    if (result) notes.append(note("flag note warn", FOREIGN));
    return made;
  }

  // On an unfamiliar image a model is often sure, and wrong. So no figure is given up front.
  const isUnfamiliar = result.flag === "unfamiliar";
  heading.textContent = isUnfamiliar ? "Unfamiliar image" : `${result.title}, ${percent(result.confidence)}`;
  if (result.flag) notes.append(note("flag note warn", FLAGS[result.flag]));
  for (const alert of alertsOf(entry)) {
    const figure = isUnfamiliar ? "" : `, ${percent(result[`p_${alert}`])}`;
    notes.append(note("alert note bad", `Alert: ${model.titles[alert]}${figure}`));
  }
  if (model !== currentModel) notes.append(note("earlier muted", `From the earlier model ${model.version}.`));
  details.ontoggle = () => {
    entry.isOpen = details.open;
    if (details.open && !$("tr", made)) showEvidence(made, entry);
  };
  details.open = entry.isOpen && !isUnfamiliar;
  if (details.open) showEvidence(made, entry);
  return made;
}

async function showPreview(card, entry) {
  try {
    entry.preview ??= (await send(entry, "api/predict", { name: entry.name }, entry.model)).preview;
    for (const image of card.querySelectorAll("img")) image.src = entry.preview;
  } catch {
    // The result stands without its picture.
  }
}

function showEvidence(card, entry) {
  const { result, model } = entry;
  const share = (name) => result[`p_${name}`];
  const names = Object.keys(model.titles).sort((a, b) => share(b) - share(a));
  $("figure img", card).alt = entry.name;
  for (const name of names) {
    const row = copy("#share");
    $("th", row).textContent = model.titles[name];
    $("progress", row).value = share(name);
    $(".number", row).textContent = percent(share(name));
    $("button", row).ariaLabel = `Heat map for ${model.titles[name]}`;
    $("button", row).onclick = ({ target }) => toggleHeatMap(card, target, entry, name);
    $("table", card).append(row);
  }
  const remarks = [
    result.flag === "unfamiliar" && `The model's guess is ${result.title}. On such an image its figures can be far too sure.`,
    share(names[0]) > result.confidence && "A commoner class is more probable. The prediction gives rare classes more weight.",
    ...result.alerts.map((name) => `Alert for ${model.titles[name]}. ${model.alerts[name].setting}`),
    `Model ${model.version}. ${model.standing}`,
  ];
  $(".remarks", card).append(...remarks.filter(Boolean).map((text) => note("origin muted", text)));
}

async function toggleHeatMap(card, button, entry, name) {
  const wanted = button.ariaPressed !== "true";
  for (const other of card.querySelectorAll("button")) other.ariaPressed = wanted && other === button;
  const [picture, caption, { model }] = [$("figure img", card), $("figcaption", card), entry];
  if (entry.preview) picture.src = entry.preview;
  caption.textContent = wanted ? "Working…" : "";
  if (!wanted) return;
  try {
    const { image } = await send(entry, "api/heat-map", { class: name, version: model.version }, model);
    if (button.ariaPressed !== "true") return;
    picture.src = image;
    caption.textContent = `Cyan: hiding these parts makes ${model.titles[name]} less likely.`;
  } catch (problem) {
    button.ariaPressed = false;
    caption.textContent = problem.status === 404 ? "The model has changed. Add the image again." : problem.message;
  }
}
