// What a person can do on the Models page, which the server draws.

import { $, download, request, say } from "./locum.js";

export const actions = { isBusy: false };

/** Mark the point on each curve whose choice is ticked. */
export function showChoices() {
  for (const point of document.querySelectorAll("[data-option]")) {
    point.classList.toggle("chosen", point.dataset.option === point.closest("form").elements.sensitivity.value);
  }
}

/** `redraw` shows the page as it is after an action. */
export function listenForActions(page, redraw) {
  async function act(json, button, { question, busy }) {
    if (actions.isBusy || (question && !confirm(question))) return false;
    actions.isBusy = button.disabled = true;
    if (busy) button.textContent = busy;
    const failure = await request("models", { json }).then(() => "", (problem) => problem.message);
    await redraw();
    actions.isBusy = false;
    if (failure) say($("#failure"), failure);
    $("h1", page)?.focus();
    return !failure;
  }

  async function save(button, { number, file }) {
    button.disabled = true;
    try {
      download(await (await request(`models/${number}/${file}`)).blob(), `model-${number}-${file}`);
    } catch (problem) {
      say($("#failure"), problem.message);
    }
    button.disabled = false;
  }

  page.addEventListener("click", ({ target }) => {
    const { action, number, file, option } = target.dataset;
    if (file) save(target, target.dataset);
    else if (option) $(`input[value="${option}"]`, target.closest("form")).click();
    else if (action && number) act({ action, number: Number(number) }, target, target.dataset);
  });

  page.addEventListener("change", showChoices);

  page.addEventListener("submit", async (event) => {
    event.preventDefault();
    const { number, class: name } = event.target.dataset;
    const alerts = { [name]: Number(new FormData(event.target).get("sensitivity")) };
    if (await act({ action: "alert", number: Number(number), alerts }, $("button", event.target), event.target.dataset)) {
      $(`details[data-class="${CSS.escape(name)}"] summary`, page)?.focus();
    }
  });
}
