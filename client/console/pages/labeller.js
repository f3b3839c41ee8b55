// One picture beside a button for each class. Label and Review each have such a labeller.
// A class's button saves the label. A finding's only marks it, and Enter saves all the marks.

import { $, ask, element, say } from "./locum.js";
import { source } from "./pictures.js";
import { Viewer } from "./viewer.js";

const KEYS = [..."1234567890abcdefghijklmopqrtvwxyz"]; // without N, S and U
const met = []; // A class keeps its key while the page is open.

/** A label of findings is JSON, with 1 for present and 0 for absent. The others are unknown. */
export function marksOf(label) {
  try {
    return new Map(label.startsWith('{"') ? Object.entries(JSON.parse(label)) : []);
  } catch {
    return new Map();
  }
}

/** A label in words. */
export function titleOf(label, classes) {
  const title = (wanted) => classes.find(({ name }) => name === wanted)?.title ?? wanted;
  const marks = [...marksOf(label)];
  return marks.length ? marks.filter(([, mark]) => mark).map(([name]) => title(name)).join(", ") || "no finding" : title(label);
}

export class Labeller {
  card = null;
  #caption = element("figcaption");
  #buttons = new Map();
  #classes = [];
  #findings = false;
  #marks = new Map();
  #isMarked = false;

  /** `choose` saves a label, and is also given its title. `complain` hears why it could not. */
  constructor(root, choose, complain) {
    Object.assign(this, { root, choose, complain });
    this.viewer = new Viewer($("figure", root), this.#caption);
    $(".classes", root).after($("#confirming").content.cloneNode(true));
    $(".new", root).onclick = () => this.isSeen && this.#askForClass();
    $(".none", root).onclick = () => this.#saveMarks(this.#allAbsent());
    $(".confirm", root).onclick = () => this.#saveMarks(this.#marks);
    // The second click of a pair would label the next picture, which nobody has looked at.
    const isSecond = (event) => event.detail > 1 && !(this.#findings && event.target.closest(".classes"));
    $(".stack", root).addEventListener("click", (event) => isSecond(event) && event.stopPropagation(), true);
  }

  /** An answer counts only for a picture that is on the screen. */
  get isSeen() {
    return this.viewer.isShown;
  }

  /** The site's classes or findings, and the label that the picture has so far. */
  showClasses({ classes, findings }, label) {
    [this.#classes, this.#findings] = [classes, findings];
    document.body.classList.toggle("findings", findings);
    this.#isMarked = marksOf(label).size > 0;
    this.#marks = this.#isMarked ? marksOf(label) : this.#allAbsent();
    this.#drawButtons(label);
  }

  /** The picture takes the focus. On a button that was just clicked, Space would click it again. */
  async show(card) {
    this.card = card;
    this.#caption.textContent = card?.name ?? "";
    if (card) this.viewer.focus();
    await this.viewer.show(card && source(card.picture));
  }

  #allAbsent() {
    return new Map(this.#classes.map(({ name }) => [name, 0]));
  }

  #drawButtons(label) {
    const added = [...this.#marks].filter(([name, mark]) => mark && !this.#classes.some((each) => each.name === name));
    this.#classes = [...this.#classes, ...added.map(([name]) => ({ name, title: name, teaching: 0, held_out: 0 }))];
    for (const button of this.#buttons.values()) button.hidden = true;
    for (const { name, title, teaching, held_out } of this.#classes) {
      const [button, mark] = [this.#buttons.get(name) ?? this.#addButton(name, title), this.#marks.get(name)];
      button.hidden = false;
      $("small", button).textContent = `${teaching} · ${held_out}`;
      $("em", button).textContent = this.#findings ? (["", "present"][mark] ?? "unknown") : "";
      if (this.#findings) button.ariaPressed = ["false", "true"][mark] ?? "mixed";
      else button.ariaPressed = label ? name === label : null;
    }
    // A stray Enter must not call an image normal.
    $(".confirm", this.root).disabled = !(this.#isMarked && this.#marks.size);
  }

  #addButton(name, title) {
    if (!met.includes(name)) met.push(name);
    const key = KEYS.filter((each) => !(this.#findings && each === "0"))[met.indexOf(name)];
    const parts = [key ? element("kbd", {}, key.toUpperCase()) : "", element("span", {}, title), element("em"), element("small")];
    const onclick = () => this.isSeen && (this.#findings ? this.#turn(name) : this.choose(name, title).catch(this.complain));
    const button = element("button", { ariaKeyShortcuts: key ?? null, onclick }, ...parts);
    this.#buttons.set(name, button);
    $(".classes", this.root).append(button);
    return button;
  }

  /** From absent to present, to unknown, and back to absent. */
  #turn(name) {
    if (this.#marks.get(name)) this.#marks.delete(name);
    else this.#marks.set(name, this.#marks.has(name) ? 1 : 0);
    this.#isMarked = [...this.#allAbsent().keys()].some((each) => this.#marks.get(each) !== 0);
    this.#drawButtons();
  }

  #saveMarks(marks) {
    const label = JSON.stringify(Object.fromEntries(marks));
    if (this.isSeen) this.choose(label, titleOf(label, this.#classes)).catch(this.complain);
  }

  /** A new finding is only marked, since the image may have others. */
  async #add(typed) {
    if (!this.#findings) return this.choose(typed, typed);
    const { name } = await ask("finding", { query: { name: typed } });
    this.#marks.set(name, 1);
    this.#isMarked = true;
    this.#drawButtons();
  }

  #askForClass() {
    const dialog = $("#new-class");
    $("#class-name").value = "";
    $("#class-problem").hidden = true;
    $("#class-taught").hidden = this.card.purpose !== "teach";
    $("#class-held-out").hidden = this.card.purpose === "teach";
    $("form", dialog).onsubmit = (event) => {
      event.preventDefault();
      this.#add($("#class-name").value).then(
        () => (dialog.close(), this.viewer.focus()),
        (problem) => say($("#class-problem"), problem.message),
      );
    };
    dialog.showModal();
  }
}

$("#cancel").onclick = () => $("#new-class").close();

document.addEventListener("keydown", (event) => {
  // A key that is held down would label pictures that nobody has looked at.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter" && event.target.matches("a, button:not(.classes button)")) return;
  const front = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document;
  const buttons = [...front.querySelectorAll("button[aria-keyshortcuts]")];
  const button = buttons.find((each) => each.offsetParent && each.ariaKeyShortcuts.toLowerCase() === event.key?.toLowerCase());
  if (!button) return;
  event.preventDefault();
  button.click();
});
