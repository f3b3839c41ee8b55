// The name under which labels are saved. It lasts as long as the browser's tab.

import { $ } from "./locum.js";

export const person = { name: sessionStorage.getItem("who") ?? "", onChange: null };

function introduce(name) {
  sessionStorage.setItem("who", (person.name = name));
  person.onChange();
}

$("#introduction").onsubmit = (event) => {
  event.preventDefault();
  $("#who").blur();
  introduce($("#who").value.trim().replace(/\s+/g, " "));
};
$("#rename").onclick = () => introduce("");
