// One picture beside a button for each class. Label and Review each have such a desk.

import { $, element, say } from "./locum.js";
import { source } from "./pictures.js";
import { Viewer } from "./viewer.js";

const KEYS = [..."1234567890abcdefghijklmopqrtvwxyz"]; // without N, S and U
const met = []; // A class keeps its key while the page is open.

export class Desk {
  card = null;
  #caption = element("figcaption");
  #buttons = new Map();

  /** `choose` saves a label, from a class's name and title. `complain` hears why it could not. */
  constructor(root, choose, complain) {
    Object.assign(this, { root, choose, complain });
    this.viewer = new Viewer($("figure", root), this.#caption);
    $(".new", root).onclick = () => this.isSeen && this.#askForClass();
    // The second click of a pair would label the next picture, which nobody has looked at.
    $(".stack", root).addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), true);
  }

  /** An answer counts only for a picture that is on the screen. */
  get isSeen() {
    return this.viewer.isShown;
  }

  /** With the class of the name `pressed` marked as the present one. */
  showClasses(classes, pressed) {
    for (const { name, title, teaching, held_out } of classes) {
      if (!met.includes(name)) met.push(name);
      if (!this.#buttons.has(name)) {
        const key = KEYS[met.indexOf(name)];
        const parts = [key ? element("kbd", {}, key.toUpperCase()) : "", element("span", {}, title), element("small")];
        const onclick = () => this.isSeen && this.choose(name, title).catch(this.complain);
        this.#buttons.set(name, element("button", { ariaKeyShortcuts: key ?? null, onclick }, ...parts));
        $(".classes", this.root).append(this.#buttons.get(name));
      }
      $("small", this.#buttons.get(name)).textContent = `${teaching} · ${held_out}`;
    }
    for (const [name, button] of this.#buttons) {
      button.hidden = !classes.some((choice) => choice.name === name);
      if (pressed !== undefined) button.ariaPressed = name === pressed;
    }
  }

  /** The picture takes the focus. On a button that was just clicked, Space would click it again. */
  async show(card) {
    this.card = card;
    this.#caption.textContent = card?.name ?? "";
    if (card) this.viewer.focus();
    await this.viewer.show(card && source(card.picture));
  }

  #askForClass() {
    const dialog = $("#new-class");
    $("#class-name").value = "";
    $("#class-problem").hidden = true;
    $("#class-taught").hidden = this.card.purpose !== "teach";
    $("#class-held-out").hidden = this.card.purpose === "teach";
    $("form", dialog).onsubmit = (event) => {
      event.preventDefault();
      this.choose($("#class-name").value, $("#class-name").value).then(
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
  const front = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document;
  const buttons = [...front.querySelectorAll("button[aria-keyshortcuts]")];
  const button = buttons.find((each) => each.offsetParent && each.ariaKeyShortcuts === event.key?.toLowerCase());
  if (!button) return;
  event.preventDefault();
  button.click();
});
