// Shows a new API key, once.

import { getById } from "../dom.js";

getById("new-key")?.addEventListener("sent", ({ detail }) => {
  getById("made").hidden = false;
  getById("key").value = detail.key;
  getById("key").select();
});
