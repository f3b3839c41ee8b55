// Keeps the dashboard fresh. The server writes the panel, and escapes every name in it.

import { $, ask, download, request } from "./locum.js";

const PAUSE_MS = 2000;
const PATIENCE_SECONDS = 30;
let shown = null;

async function refresh() {
  try {
    const { study, html } = await ask("panel", { seconds: PATIENCE_SECONDS });
    // Only a change redraws it, so that a selection and the keyboard's place survive.
    if (html !== shown) {
      $("main").innerHTML = shown = html;
      $("#study").textContent = study;
      document.title = `${study} · Locum`;
    }
    $("#updated").textContent = `, as of ${new Date().toLocaleTimeString()}`;
    $("#problem").hidden = true;
  } catch (problem) {
    const isSignedOut = problem.status === 401;
    const cause = isSignedOut
      ? "Open the address that locum server dashboard printed."
      : problem.isOutage
        ? "The dashboard does not answer. Run locum server dashboard again. The study does not need it."
        : problem.message;
    const text = shown === null ? cause : `${cause} What you see here is out of date.`;
    if ($("#problem").textContent !== text) $("#problem").textContent = text;
    $("#problem").hidden = false;
    if (isSignedOut) return; // Whoever has declined to sign in is not asked again and again.
  }
  setTimeout(refresh, PAUSE_MS);
}

$("main").onclick = async ({ target }) => {
  if (target.id !== "download") return;
  try {
    download(await (await request("report")).blob(), "report.html");
  } catch (problem) {
    alert(problem.message);
  }
};

refresh();
