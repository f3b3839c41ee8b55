// The service's model and its health, at the top of the page.

import { $, ask, element, say } from "./locum.js";

const LOOK_SECONDS = 3;

export class Service {
  model = null;
  #models = new Map();
  #isSignedOut = false;

  constructor(onNewModel) {
    this.onNewModel = onNewModel;
  }

  /** Keep the top of the page current, also while no image is sent. */
  async watch() {
    if (!this.#isSignedOut) await this.check();
    setTimeout(() => this.watch(), 1000 * LOOK_SECONDS);
  }

  /** Whether the service answers. Someone who has just declined to sign in is not asked again. */
  async check(lastProblem) {
    try {
      if (lastProblem?.status === 401) throw lastProblem;
      const model = await ask("api/model", { seconds: 20 });
      this.#show(this.learn(model));
      say($("#problem"), model.problem && `This model may be out of date. ${model.problem}`);
      $("#outage").hidden = true;
      this.#isSignedOut = false;
      return true;
    } catch (problem) {
      this.#isSignedOut = problem.status === 401;
      say($("#outage p"), problem.message);
      say($("#reconnect"), this.#isSignedOut ? "Sign in" : "Try again");
      $("#outage").hidden = false;
      return false;
    }
  }

  /** The one record of this model, for all its results to share. */
  learn(model) {
    if (!this.#models.has(model.version)) {
      this.#models.set(model.version, model);
      this.#show(model);
    }
    return this.#models.get(model.version);
  }

  #show(model) {
    if (model === this.model) return;
    this.model = model;
    $("#notice").textContent = model.notice;
    $("#model").textContent = `Model ${model.version}. ${model.standing}`;
    $("#model").classList.toggle("warn", !model.validated);
    const alerts = Object.entries(model.alerts).map(([name, { setting, is_assured }]) =>
      element("li", { className: is_assured ? "" : "warn" }, element("strong", {}, model.titles[name]), `. ${setting}`),
    );
    $("#alerts ul").replaceChildren(...alerts);
    $("#alerts").hidden = !alerts.length;
    for (const text of document.querySelectorAll("[data-volumes]")) text.hidden = text.dataset.volumes !== String(model.volumes);
    $("main").hidden = false;
    this.onNewModel();
  }
}
