// Text from files and models is only ever set through textContent.
const FLAGS = {
  unfamiliar: "Unfamiliar: this image is unlike those that the model knows. Do not rely on the result.",
  uncertain: "Uncertain: two classes are too close to call.",
};
const $ = (selector, root = document) => root.querySelector(selector);
const copy = (id) => $(id).content.firstElementChild.cloneNode(true);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const standing = (model) =>
  `Model ${model.version}, ${model.validated ? "validated" : "NOT validated"} at this site`;

let maxBytes = Infinity;
let queue = Promise.resolve();
const lines = new Map(); // each card's part of the table

async function ask(path, query, file) {
  if (file?.size > maxBytes) throw new Error(`The file is larger than ${maxBytes / 2 ** 20} MB.`);
  const token = $("#token").value.trim();
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
    method: file ? "POST" : "GET",
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: file,
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function showModel(model) {
  maxBytes = model.max_bytes;
  $("#model").textContent = standing(model);
  $("#notice").textContent = model.notice;
}

function note(card, kind, text) {
  $(".notes", card).append(Object.assign(document.createElement("p"), { className: kind, textContent: text }));
}

async function toggleHeatMap(card, button, file, name, { model, preview }) {
  const wanted = button.ariaPressed !== "true";
  for (const other of card.querySelectorAll("button")) other.ariaPressed = wanted && other === button;
  $("img", card).src = preview;
  const caption = $("figcaption", card);
  caption.textContent = wanted ? "Working…" : "";
  if (!wanted) return;
  try {
    const { image } = await ask("api/heat-map", { class: name, version: model.version }, file);
    if (button.ariaPressed !== "true") return;
    $("img", card).src = image;
    caption.textContent = `Cyan: hiding these parts makes ${model.titles[name]} less likely.`;
  } catch (error) {
    caption.textContent = error.status === 404 ? "The model has changed. Drop the image again." : error.message;
  }
}

async function classify(card, file) {
  if (!card.isConnected) return;
  const answer = await ask("api/predict", { name: file.name }, file);
  const { result, model } = answer;
  showModel(model);
  if (card.isConnected) lines.set(card, answer.csv);
  if (result.error) throw new Error(result.error);

  Object.assign($("img", card), { src: answer.preview, alt: file.name, hidden: false });
  $("h2", card).textContent = `${result.title}, ${percent(result.confidence)}`;
  $(".origin", card).textContent = standing(model);
  const share = (name) => result[`p_${name}`];
  for (const name of result.alerts) note(card, "alert", `Alert: ${model.titles[name]}, ${percent(share(name))}`);
  if (Object.keys(model.titles).some((name) => share(name) > result.confidence)) {
    note(card, "origin", "A commoner class is more probable. The prediction gives rare classes more weight.");
  }
  if (result.flag) note(card, "flag", FLAGS[result.flag]);
  for (const name of Object.keys(model.titles).sort((a, b) => share(b) - share(a))) {
    const row = copy("#share");
    $("th", row).textContent = model.titles[name];
    $("progress", row).value = share(name);
    $(".figure", row).textContent = percent(share(name));
    $("button", row).onclick = ({ target }) => toggleHeatMap(card, target, file, name, answer);
    $("table", card).append(row);
  }
}

function add(files) {
  const cards = [...files].map((file) => {
    const card = copy("#result");
    $(".name", card).textContent = file.name;
    queue = queue.then(() => classify(card, file)).catch((error) => {
      $("h2", card).textContent = "No result";
      note(card, "error", error.message);
    });
    return card;
  });
  $("#results").prepend(...cards);
  $("#actions").hidden = false;
}

async function download() {
  await queue;
  // A new model may have other classes, and then gets a header of its own.
  const parts = [...lines.values()].flatMap(({ header, line }, index, all) =>
    header === all[index - 1]?.header ? [line] : [header, line],
  );
  const href = URL.createObjectURL(new Blob(["\ufeff", ...parts], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "predictions.csv" }).click();
  URL.revokeObjectURL(href);
}

async function start(event) {
  event?.preventDefault();
  try {
    showModel(await ask("api/model", {}));
    $("#sign-in").hidden = true;
    $("main").hidden = false;
  } catch (error) {
    $("#sign-in").hidden = error.status !== 401;
    $("#model").textContent = error.status !== 401 ? error.message : event ? "That token is wrong." : "";
  }
}

$("#sign-in").onsubmit = start;
$("#download").onclick = download;
$("#clear").onclick = () => {
  lines.clear();
  $("#results").replaceChildren();
  $("#actions").hidden = true;
};
$("#files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  add(event.dataTransfer.files);
};
start();
