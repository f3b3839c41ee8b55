// What the scripts of all Locum's pages share: requests, signing in, and making elements.
// Text from files and models is only ever set as text, never as HTML.

export const $ = (selector, root = document) => root.querySelector(selector);

/** An element with these properties and children. A child that is a string stays text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Show a message, or hide its place. A screen reader repeats a status whenever it is written. */
export function say(place, text) {
  place.hidden = !text;
  if (place.textContent !== (text || "")) place.textContent = text || "";
}

/** Hand the browser a file to save. A plain link would not carry the token. */
export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A failed request, in words for the user. `isOutage`: no other request would fare better now. */
export class Problem extends Error {
  constructor(message, { status = 0, isOutage = false } = {}) {
    super(message);
    Object.assign(this, { status, isOutage });
  }
}

/** Moves a token from the address to this tab's storage, which, unlike a cookie, no other port shares. */
function takeToken() {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (!token) return false;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

takeToken();
// The address of a restarted service differs only in its token, so the browser would not load it anew.
addEventListener("hashchange", () => takeToken() && location.reload());

const UNREACHABLE = "The service does not answer. Check that it is running and that the network is up.";

/** The service's reply as JSON. With `json` or `body` it is a POST. It throws only a Problem. */
export async function ask(path, options) {
  const response = await request(path, options);
  return response.json().catch((error) => {
    const stranger = "Another program answered in place of Locum, such as a proxy's sign-in page.";
    throw new Problem(error instanceof SyntaxError ? stranger : UNREACHABLE, { isOutage: true });
  });
}

/** The same as a Response, for pictures and downloads. It asks for the token where one is needed.
 * It gives up after `seconds`, not counting the time taken to sign in. */
export async function request(path, { query, json, body, signal, seconds } = {}) {
  const headers = json === undefined ? {} : { "Content-Type": "application/json" };
  if (json !== undefined) body = JSON.stringify(json);
  const method = body === undefined ? "GET" : "POST";
  const address = query ? `${path}?${new URLSearchParams(query)}` : path;
  for (;;) {
    const token = sessionStorage.getItem("token");
    if (token) headers.Authorization = `Bearer ${token}`;
    if (seconds) signal = AbortSignal.timeout(1000 * seconds);
    const response = await fetch(address, { method, headers, body, signal }).catch(() => {
      throw new Problem(UNREACHABLE, { isOutage: true });
    });
    if (response.ok && token) sessionStorage.setItem("accepted", token);
    if (response.ok) return response;
    if (response.status !== 401) throw await explain(response);
    if (token !== sessionStorage.getItem("token")) continue; // Another request signed in meanwhile.
    const hasWorked = token === sessionStorage.getItem("accepted");
    await signIn(token && (hasWorked ? "The service's token has changed." : "That token is wrong."));
  }
}

async function explain(response) {
  const { status } = response;
  const own = await response.json().then((reply) => reply.error, () => null);
  if (typeof own === "string") return new Problem(own, { status });
  if (status === 413) return new Problem("A proxy in front of the service refuses a file this large.", { status });
  if (status === 500) return new Problem("The service failed on this request. Its log says why.", { status });
  const cause = `A proxy in front of the service answered with error ${status}. Check that the service is running.`;
  return new Problem(cause, { status, isOutage: true });
}

let signingIn = null;

function signIn(reason) {
  signingIn ??= new Promise((resolve, reject) => {
    const field = element("input", { id: "token", type: "password", autocomplete: "off", required: true });
    const complaint = element("p", { className: "note bad", role: "alert", hidden: !reason }, reason ?? "");
    const cancel = element("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
    const form = element(
      "form",
      { className: "stack" },
      element("h2", {}, "Sign in"),
      complaint,
      element("label", {}, "The token, from whoever runs this service, or an address that holds it", field),
      element("p", { className: "row" }, element("button", { className: "primary" }, "Continue"), cancel),
    );
    const dialog = element("dialog", { id: "sign-in", ariaLabel: "Sign in" }, form);
    form.onsubmit = (event) => {
      event.preventDefault();
      // A word processor turns a hyphen into a dash, and adds characters that cannot be seen.
      const token = field.value.replace(/[\p{Pd}\u2212]/gu, "-").replace(/\p{Cf}/gu, "").replace(/.*#token=/, "").trim();
      if (/^[ -~]+$/.test(token)) {
        sessionStorage.setItem("token", token);
        return dialog.close("typed");
      }
      complaint.hidden = false;
      complaint.textContent = "No token holds such a character. Copy it from its file, not from a document.";
    };
    dialog.onclose = () => {
      dialog.remove();
      signingIn = null;
      if (dialog.returnValue) resolve();
      else reject(new Problem("The service needs its token.", { status: 401, isOutage: true }));
    };
    document.body.append(dialog);
    dialog.showModal();
  });
  return signingIn;
}
