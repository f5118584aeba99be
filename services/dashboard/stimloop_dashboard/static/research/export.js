// Downloads an export without leaving the page: a refusal is shown here, and Stop stays in view.

import { createElement, getById } from "../dom.js";

const form = getById("export");

async function downloadExport() {
  const response = await fetch(`${form.action}?${new URLSearchParams(new FormData(form))}`).catch(
    () => {
      throw new Error("The dashboard cannot be reached.");
    },
  );
  if (!response.ok) throw new Error((await response.json()).detail);
  const [, filename] = response.headers.get("Content-Disposition").split('"');
  const href = URL.createObjectURL(await response.blob());
  createElement("a", { href, download: filename }).click();
  URL.revokeObjectURL(href);
}

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  if (button.ariaBusy === "true") return;
  Object.assign(button, { ariaBusy: "true", textContent: "Preparing…" });
  form.querySelector(".notice")?.remove();
  await downloadExport().catch(({ message }) =>
    form.append(createElement("p", { class: "notice", role: "alert" }, message)),
  );
  Object.assign(button, { ariaBusy: "false", textContent: "Download" });
});
