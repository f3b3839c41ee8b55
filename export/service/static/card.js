// One file's result. Its probabilities and heat maps are drawn when it is opened.

import { send } from "./batch.js";
import { $, element } from "./locum.js";

const FOREIGN = "To it, this looks blank, like noise or like another kind of picture. That does not mean that it is normal.";
const REPLACED = "This model has been replaced, so it draws no more heat maps. Run the image again for the new model's.";
const FLAGS = {
  unfamiliar: "This image is unlike those that the model knows. Do not rely on the result.",
  uncertain: "Uncertain: two classes are too close to call.",
};

const copy = (id) => $(id).content.firstElementChild.cloneNode(true);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const note = (kind, text) => element("p", { className: kind }, text);

export const alertsOf = ({ result }) => result?.alerts ?? [];

/** On an unfamiliar image a model is often sure, and wrong. So no figure is given up front. */
function headline(result) {
  if (result.foreign) return "Not classified: needs review";
  return result.flag === "unfamiliar" ? "Unfamiliar image" : `${result.title}, ${percent(result.confidence)}`;
}

/** `rerun` sends the entry through the current model. */
export function card(entry, currentModel, rerun) {
  const { name, result, model, error, earlier, remark } = entry;
  const made = copy("#result");
  const [notes, details] = [$(".notes", made), $("details", made)];
  $(".name", made).textContent = name;
  $("h2", made).textContent = result ? headline(result) : error ? "No result" : "Waiting…";
  if (error || remark) notes.append(note("error bad", error ?? remark));
  if (result) showPreview(made, entry);
  if (result?.foreign) notes.append(note("flag note warn", `Model ${model.version} gives no answer. ${FOREIGN}`));
  else if (result?.flag) notes.append(note("flag note warn", FLAGS[result.flag]));
  const isUnfamiliar = result?.flag === "unfamiliar";
  for (const alert of alertsOf(entry)) {
    const figure = isUnfamiliar ? "" : `, ${percent(result[`p_${alert}`])}`;
    notes.append(note("alert note bad", `Alert: ${model.titles[alert]}${figure}`));
  }
  if (result && !result.foreign && model.held_back.length) {
    const titles = model.held_back.map((name) => model.titles[name]).join(", ");
    notes.append(note("held-back warn", `Held back, so named only on strong evidence: ${titles}.`));
  }
  if (earlier) {
    const alerts = earlier.result.alerts.map((alert) => ` Alert: ${earlier.model.titles[alert]}.`).join("");
    notes.append(note("earlier muted", `The earlier model ${earlier.model.version} said: ${headline(earlier.result)}.${alerts}`));
  }
  if (result && model !== currentModel) {
    const again = element("button", { className: "screen-only", onclick: rerun }, "Run again");
    made.append(element("p", { className: "outdated row muted" }, `From the earlier model ${model.version}.`, again));
  }
  if (!result || result.foreign) {
    made.classList.add("empty");
    $("summary", made).tabIndex = -1;
    return made;
  }

  details.open = entry.isOpen ?? (entry.isAmongFew && !isUnfamiliar);
  details.ontoggle = () => {
    entry.isOpen = details.open;
    if (details.open && !$("tr", made)) showEvidence(made, entry);
  };
  if (details.open) showEvidence(made, entry);
  return made;
}

async function showPreview(card, entry) {
  try {
    entry.preview ??= (await send(entry, "api/predict", { name: entry.name }, entry.model)).preview;
    for (const image of card.querySelectorAll("img:not([src])")) image.src = entry.preview;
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
    $("button", row).value = name;
    $("button", row).onclick = () => showHeatMap(card, entry, entry.mapped === name ? null : name);
    $("table", card).append(row);
  }
  const remarks = [
    result.flag === "unfamiliar" && `The model's guess is ${result.title}. On such an image its figures can be far too sure.`,
    share(names[0]) > result.confidence && "A commoner class is more probable. The prediction gives rare classes more weight.",
    model.held_back.length > 0 && "The model holds back the classes that its site seemed not to see. A low figure does not rule them out.",
    ...result.alerts.map((name) => `Alert for ${model.titles[name]}. ${model.alerts[name].setting}`),
    `Model ${model.version}. ${model.standing}`,
  ];
  $(".remarks", card).append(...remarks.filter(Boolean).map((text) => note("origin muted", text)));
  if (entry.mapped) showHeatMap(card, entry, entry.mapped);
}

/** An entry keeps its heat maps, since the service cannot draw them once its model has changed. */
async function showHeatMap(card, entry, name) {
  const [picture, caption, { model, heatMaps }] = [$("figure img", card), $("figcaption", card), entry];
  entry.mapped = name;
  for (const button of card.querySelectorAll("td button")) button.ariaPressed = button.value === name;
  if (entry.preview) picture.src = entry.preview;
  caption.textContent = name ? "Working…" : "";
  if (!name) return;
  try {
    if (!heatMaps.has(name)) heatMaps.set(name, send(entry, "api/heat-map", { class: name, version: model.version }, model));
    const { image } = await heatMaps.get(name);
    if (entry.mapped !== name) return;
    picture.src = image;
    caption.textContent = `Cyan: hiding these parts makes ${model.titles[name]} less likely.`;
  } catch (problem) {
    heatMaps.delete(name);
    if (entry.mapped !== name) return;
    showHeatMap(card, entry, null);
    caption.textContent = problem.status === 404 ? REPLACED : problem.message;
  }
}
