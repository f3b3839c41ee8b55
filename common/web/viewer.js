// One picture or a stack of slices, with zoom and pan, and with window and level where it has them.
//
// It shows a source: `picture(query)` gives a Blob, and `controls()` gives those of viewing.py.
// The server draws every view. The query is empty at first, and then holds `full` once the picture
// is enlarged, and `slice`, `level` and `width` once they are moved.

import { element, say } from "./locum.js";

const MOST_ZOOM = 16;
const ZOOM_STEP = 1.5;
const PAN_PIXELS = 40;
const HINT = "Scroll, pinch or press + and − to zoom, and drag or use the arrow keys to move.";
const STACK_HINT = "Scroll or press ↑ and ↓ for other slices. Pinch, scroll with Ctrl or press + and − to zoom, and drag to move.";
const WHEEL_PIXELS = 30; // less than a mouse's notch, and more than a touchpad's

const clamp = (value, limit) => Math.max(-limit, Math.min(limit, value));

export class Viewer {
  #image = element("img", { alt: "The image", hidden: true, draggable: false });
  #problem = element("p", { className: "note bad", hidden: true });
  #frame = element("div", { className: "viewer", tabIndex: 0, role: "group" }, this.#image, this.#problem);
  #tools = element("div", { className: "viewer-tools" });
  #windowing = element("div", { className: "windowing", hidden: true, title: "Or drag on the picture with the right button." });
  #slice = element("input", { type: "range", ariaLabel: "Slice", oninput: () => this.#scrollBy(0) });
  #stack = element("label", { className: "slices", hidden: true }, this.#slice, element("output"));
  #sliders = {};
  #pointers = new Map();
  #source = null;
  #window = null;
  #plane = null;
  #wheeled = 0;
  #query = {};
  #isLoading = false;
  #zoom = 1;
  #x = 0;
  #y = 0;

  /** It fills `parent`, and puts `caption` beside its buttons. */
  constructor(parent, caption = "") {
    const button = (text, ariaLabel, onclick) => element("button", { type: "button", ariaLabel, onclick }, text);
    const buttons = [
      button("−", "Zoom out", () => this.#zoomBy(1 / ZOOM_STEP)),
      button("+", "Zoom in", () => this.#zoomBy(ZOOM_STEP)),
      button("Reset", "Reset the view", () => this.#reset()),
    ];
    for (const [name, title] of [["level", "Level"], ["width", "Window"]]) {
      this.#sliders[name] = element("input", { type: "range", step: "any", oninput: () => this.#rewindow() });
      this.#windowing.append(element("label", {}, title, this.#sliders[name], element("output")));
    }
    this.#tools.append(caption, ...buttons);
    parent.append(this.#frame, this.#stack, this.#tools, this.#windowing);
    this.#listen();
  }

  get isShown() {
    return !this.#image.hidden;
  }

  focus() {
    this.#frame.focus({ preventScroll: true });
  }

  /** Show a source, or nothing. */
  async show(source) {
    [this.#source, this.#window, this.#query] = [source, null, {}];
    this.#image.hidden = this.#problem.hidden = true;
    this.#windowing.inert = this.#stack.inert = true; // They keep their place, so that the page does not jump.
    this.#place(1, 0, 0);
    if (!source || !(await this.#draw(source))) return;
    this.#image.hidden = false;
    source.controls().then(
      (found) => source === this.#source && this.#offer(found),
      (problem) => source === this.#source && say(this.#problem, problem.message),
    );
  }

  #offer({ window, slices, plane }) {
    [this.#window, this.#plane] = [window, plane];
    Object.assign(this.#windowing, { hidden: !window, inert: false });
    Object.assign(this.#stack, { hidden: slices < 2, inert: slices < 2 });
    Object.assign(this.#slice, { max: slices - 1, value: slices >> 1 });
    this.#frame.ariaLabel = this.#tools.title = slices < 2 ? HINT : STACK_HINT;
    this.#resetSliders();
    this.#showPlace();
  }

  #scrollBy(steps) {
    this.#slice.valueAsNumber += steps;
    this.#showPlace();
    if (this.#query.slice !== this.#slice.value) this.#ask({ ...this.#query, slice: this.#slice.value });
  }

  #showPlace() {
    const { valueAsNumber, max } = this.#slice;
    const place = `${this.#plane ? `${this.#plane} slice` : "frame"} ${valueAsNumber + 1} of ${Number(max) + 1}`;
    this.#slice.nextSibling.value = this.#slice.ariaValueText = place;
  }

  /** Whether it drew. A source that has been replaced meanwhile is not drawn. */
  async #draw(source, query) {
    try {
      const address = URL.createObjectURL(await source.picture(query));
      await element("img", { src: address }).decode();
      if (source !== this.#source) return URL.revokeObjectURL(address);
      URL.revokeObjectURL(this.#image.src);
      this.#image.src = address;
      this.#problem.hidden = true;
      return true;
    } catch (problem) {
      if (source === this.#source) say(this.#problem, problem.message);
    }
  }

  /** One request at a time. The views that were asked for meanwhile are passed over for the last. */
  async #ask(query) {
    this.#query = query;
    if (this.#isLoading) return;
    this.#isLoading = true;
    for (let drawn; drawn !== this.#query && this.isShown; ) await this.#draw(this.#source, (drawn = this.#query));
    this.#isLoading = false;
  }

  #reset() {
    this.#place(1, 0, 0);
    this.#resetSliders();
    const { level, width, full, ...rest } = this.#query;
    if (width) this.#ask(rest);
  }

  /** About a point of the screen, or else the middle. */
  #zoomBy(factor, point) {
    const zoom = Math.max(1, Math.min(MOST_ZOOM, this.#zoom * factor));
    const box = this.#frame.getBoundingClientRect();
    const [x, y] = point ? [point.clientX - box.x - box.width / 2, point.clientY - box.y - box.height / 2] : [0, 0];
    this.#place(zoom, x - ((x - this.#x) * zoom) / this.#zoom, y - ((y - this.#y) * zoom) / this.#zoom);
    if (zoom > 1 && !("full" in this.#query)) this.#ask({ ...this.#query, full: "" });
  }

  #panBy(x, y) {
    this.#place(this.#zoom, this.#x + x, this.#y + y);
  }

  /** The picture's edge never comes further in than the frame's. */
  #place(zoom, x, y) {
    const [{ clientWidth, clientHeight }, { naturalWidth, naturalHeight }] = [this.#frame, this.#image];
    const scale = zoom * Math.min(clientWidth / (naturalWidth || 1), clientHeight / (naturalHeight || 1));
    this.#zoom = zoom;
    this.#x = clamp(x, Math.max(0, scale * naturalWidth - clientWidth) / 2);
    this.#y = clamp(y, Math.max(0, scale * naturalHeight - clientHeight) / 2);
    this.#image.style.transform = `translate(${this.#x}px, ${this.#y}px) scale(${zoom})`;
    this.#frame.classList.toggle("zoomed", zoom > 1);
  }

  #resetSliders() {
    if (!this.#window) return;
    const { low, high, level, width } = this.#window;
    const widest = Math.max(2 * (high - low), width);
    Object.assign(this.#sliders.level, { min: Math.min(low, level), max: Math.max(high, level), value: level });
    Object.assign(this.#sliders.width, { min: Math.min(widest / 1000, width), max: widest, value: width });
    this.#showNumbers();
  }

  #showNumbers() {
    const digits = this.#sliders.width.max < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 };
    for (const slider of Object.values(this.#sliders)) slider.nextSibling.value = slider.valueAsNumber.toLocaleString("en", digits);
  }

  #rewindow() {
    this.#showNumbers();
    this.#ask({ ...this.#query, level: this.#sliders.level.value, width: this.#sliders.width.value });
  }

  #drag(event) {
    const last = this.#pointers.get(event.pointerId);
    if (!last) return;
    this.#pointers.set(event.pointerId, event);
    const [x, y] = [event.clientX - last.clientX, event.clientY - last.clientY];
    const other = [...this.#pointers.values()].find((each) => each !== event);
    if (other) {
      const apart = (point) => Math.hypot(point.clientX - other.clientX, point.clientY - other.clientY) || 1;
      this.#zoomBy(apart(event) / apart(last), other);
    } else if (this.#window && (event.buttons === 2 || event.shiftKey)) {
      // As on a radiologist's screen: across for the width, and down for the level.
      const perPixel = this.#sliders.width.valueAsNumber / 300;
      this.#sliders.width.valueAsNumber += x * perPixel;
      this.#sliders.level.valueAsNumber += y * perPixel;
      this.#rewindow();
    } else this.#panBy(x, y);
  }

  #listen() {
    const frame = this.#frame;
    const keys = {
      "+": () => this.#zoomBy(ZOOM_STEP),
      "=": () => this.#zoomBy(ZOOM_STEP),
      "-": () => this.#zoomBy(1 / ZOOM_STEP),
      ArrowLeft: () => this.#panBy(PAN_PIXELS, 0),
      ArrowRight: () => this.#panBy(-PAN_PIXELS, 0),
      ArrowUp: () => this.#panBy(0, PAN_PIXELS),
      ArrowDown: () => this.#panBy(0, -PAN_PIXELS),
    };
    const steps = { ArrowUp: 1, ArrowDown: -1, PageUp: 10, PageDown: -10 };
    frame.onkeydown = (event) => {
      const step = !this.#stack.inert && !event.shiftKey && steps[event.key];
      if (!(step || keys[event.key]) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      if (step) this.#scrollBy(step);
      else keys[event.key]();
    };
    frame.onwheel = (event) => {
      event.preventDefault();
      // A touchpad's pinch comes as a wheel with Ctrl.
      if (this.#stack.hidden || event.ctrlKey) return this.#zoomBy(ZOOM_STEP ** -clamp(event.deltaY / 200, 1), event);
      if (this.#stack.inert || Math.abs((this.#wheeled += event.deltaY)) < WHEEL_PIXELS) return;
      this.#scrollBy(-Math.sign(this.#wheeled));
      this.#wheeled = 0;
    };
    frame.onpointerdown = (event) => {
      frame.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, event);
    };
    frame.onpointermove = (event) => this.#drag(event);
    frame.onpointerup = frame.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    frame.ondblclick = () => this.#reset();
    frame.oncontextmenu = (event) => void (this.#window && event.preventDefault());
  }
}
