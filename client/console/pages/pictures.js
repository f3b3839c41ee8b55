// Fetching the site's pictures. Each request carries the token, which an image's address could not.

import { ask, element, request } from "./locum.js";

const AT_ONCE = 3; // thumbnails, so that the browser keeps connections free for what a person does

const fetchPicture = async (key, query) => (await request(`pictures/${key}`, { query })).blob();
let ahead = new Map();

/** Have these pictures ready, and forget any others. */
export function fetchAhead(keys) {
  ahead = new Map(keys.map((key) => [key, ahead.get(key) ?? fetchPicture(key).catch(() => null)]));
}

/** A picture as a Viewer takes it. */
export const source = (key) => ({
  picture: async (query) => (!query && (await ahead.get(key))) || fetchPicture(key, query),
  controls: () => ask(`pictures/${key}/controls`),
});

/** Fill each `img[data-picture]` below `root`, for as long as it is on the page. */
export function showThumbnails(root) {
  const waiting = [...root.querySelectorAll("img[data-picture]:not([src])")];
  const work = async () => {
    for (let image; (image = waiting.shift()) && image.isConnected; ) {
      try {
        image.src = URL.createObjectURL(await fetchPicture(image.dataset.picture, { small: "" }));
        image.onload = ({ target }) => URL.revokeObjectURL(target.src);
      } catch (problem) {
        if (problem.isOutage) return;
        image.replaceWith(element("span", { className: "muted" }, "This image can no longer be read."));
      }
    }
  };
  for (let worker = 0; worker < AT_ONCE; worker++) work();
}
