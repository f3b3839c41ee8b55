// One file's result. Its probabilities and heat maps are drawn when it is opened.

import { send } from "./batch.js";
import { $, element, say } from "./locum.js";
import { Viewer } from "./viewer.js";

const FOREIGN = "To it, this looks blank, like noise or like another kind of picture. That does not mean that it is normal.";
const REPLACED = "This model has been replaced, so it draws no more heat maps. Run the image again for the new model's.";
const HEADLINED = 4; // findings
const FLAGS = {
  unfamiliar: "This image is unlike those that the model knows. Do not rely on the result.",
  uncertain: "Uncertain: two classes are too close to call.",
};

const copy = (id) => $(id).content.firstElementChild.cloneNode(true);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const note = (kind, text) => element("p", { className: kind }, text);

export const alertsOf = ({ result }) => result?.alerts ?? [];

/** On an unfamiliar image a model is often sure, and wrong. So no figure is given up front. */
function headline({ result, model }) {
  if (result.foreign) return "Not classified: needs review";
  if (result.flag === "unfamiliar") return "Unfamiliar image";
  if (!model.findings) return `${result.title}, ${percent(result.confidence)}`;
  const named = ranked(result, result.findings).map((name) => `${model.titles[name]} ${percent(result[`p_${name}`])}`);
  const more = named.length > HEADLINED ? `, and ${named.length - HEADLINED} more` : "";
  return named.length ? `Above the threshold: ${named.slice(0, HEADLINED).join(", ")}${more}` : "No finding is above its threshold";
}

/** The findings that are named come first, and then the more probable. */
function ranked(result, names) {
  const rank = (name) => result[`p_${name}`] + result.findings.includes(name);
  return [...names].sort((a, b) => rank(b) - rank(a));
}

/** `rerun` sends the entry through the current model. */
export function card(entry, currentModel, rerun) {
  const { name, result, model, error, earlier, remark } = entry;
  const made = copy("#result");
  const [notes, details] = [$(".notes", made), $("details", made)];
  $(".name", made).textContent = entry.slices ? `${name}, ${entry.slices.length} slices` : name;
  $("h2", made).textContent = result ? headline(entry) : error ? "No result" : "Waiting…";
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
    notes.append(note("earlier muted", `The earlier model ${earlier.model.version} said: ${headline(earlier)}.${alerts}`));
  }
  if (result && model !== currentModel) {
    const again = element("button", { className: "screen-only", onclick: rerun }, "Run again");
    made.append(element("p", { className: "outdated row muted" }, `From the earlier model ${model.version}.`, again));
  }
  if (!result || (result.foreign && !model.volumes)) {
    made.classList.add("empty");
    $("summary", made).tabIndex = -1;
    return made;
  }

  details.open = entry.isOpen ?? (entry.isAmongFew && !isUnfamiliar);
  const fill = () => {
    if (!details.open || $("tbody tr, .viewer", made)) return;
    if (model.volumes) showSlices(made, entry);
    if (!result.foreign) showEvidence(made, entry);
  };
  details.ontoggle = () => ((entry.isOpen = details.open), fill());
  fill();
  return made;
}

async function showPreview(card, entry) {
  try {
    entry.preview ??= (await send(entry, "api/predict", { name: entry.name }, entry.model)).preview;
    for (const image of card.querySelectorAll(":is(summary img, .picture):not([src])")) image.src = entry.preview;
  } catch {
    // The result stands without its picture.
  }
}

function showEvidence(card, entry) {
  const { result, model } = entry;
  const share = (name) => result[`p_${name}`];
  const names = ranked(result, Object.keys(model.titles));
  $(".picture", card).alt = entry.name;
  $("thead", card).hidden = !model.findings;
  for (const name of names) {
    const row = copy("#share");
    $("th", row).textContent = model.titles[name];
    $("progress", row).value = share(name);
    $(".number", row).textContent = percent(share(name));
    if (model.findings) say($(".threshold", row), percent(model.findings.thresholds[name]));
    if (result.findings.includes(name)) {
      row.classList.add("named");
      $("th", row).append(" ", element("span", { className: "badge warn" }, "above"));
    }
    $("button", row).ariaLabel = `Heat map for ${model.titles[name]}`;
    $("button", row).value = name;
    $("button", row).onclick = () => showHeatMap(card, entry, entry.mapped === name ? null : name);
    $("tbody", card).append(row);
  }
  const remarks = [
    result.flag === "unfamiliar" && `The model's guess is ${result.title}. On such an image its figures can be far too sure.`,
    model.findings?.about,
    !model.findings && share(names[0]) > result.confidence && "A commoner class is more probable. The prediction gives rare classes more weight.",
    model.held_back.length > 0 && "The model holds back the classes that its site seemed not to see. A low figure does not rule them out.",
    ...result.alerts.map((name) => `Alert for ${model.titles[name]}. ${model.alerts[name].setting}`),
    `Model ${model.version}. ${model.standing}`,
  ];
  $(".remarks", card).append(...remarks.filter(Boolean).map((text) => note("origin muted", text)));
  if (entry.mapped) showHeatMap(card, entry, entry.mapped);
}

/** The service draws all the slices at once, and again for another window. */
function showSlices(card, entry) {
  let drawn = {};
  function stack(query) {
    const key = JSON.stringify(query);
    if (drawn.key !== key) {
      drawn = { key, reply: send(entry, "api/slices", query, entry.model) };
      drawn.reply.catch(() => (drawn = {}));
    }
    return drawn.reply;
  }
  // The viewer takes the picture's place, and any heat map comes below its button.
  const place = element("figure");
  $(".picture", card).hidden = true;
  $("table", card).after($("figure", card));
  $(".evidence", card).prepend(place);
  new Viewer(place).show({
    async picture({ level, width, slice } = {}) {
      const { slices } = await stack({ ...(width && { level, width }) });
      const bytes = atob(slices[slice ?? slices.length >> 1].split(",")[1]);
      return new Blob([Uint8Array.from(bytes, (byte) => byte.charCodeAt())], { type: "image/jpeg" });
    },
    controls: async () => (await stack({})).controls,
  });
}

/** An entry keeps its heat maps, since the service cannot draw them once its model has changed. */
async function showHeatMap(card, entry, name) {
  const [picture, caption, { model, heatMaps }] = [$(".picture", card), $("figcaption", card), entry];
  entry.mapped = name;
  for (const button of card.querySelectorAll("td button")) button.ariaPressed = button.value === name;
  if (entry.preview) picture.src = entry.preview;
  picture.hidden = model.volumes; // A volume has its viewer.
  caption.textContent = name ? "Working…" : "";
  if (!name) return;
  try {
    if (!heatMaps.has(name)) heatMaps.set(name, send(entry, "api/heat-map", { class: name, version: model.version }, model));
    const { image } = await heatMaps.get(name);
    if (entry.mapped !== name) return;
    Object.assign(picture, { src: image, hidden: false });
    caption.textContent = `Cyan: hiding these parts ${model.volumes ? "in all slices at once " : ""}makes ${model.titles[name]} less likely.`;
  } catch (problem) {
    heatMaps.delete(name);
    if (entry.mapped !== name) return;
    showHeatMap(card, entry, null);
    caption.textContent = problem.status === 404 ? REPLACED : problem.message;
  }
}
