// Reads the selected exercise file into the form, and expands the exercise that was just added.

const MAX_FILE_BYTES = 15_000;
const fileInput = document.getElementById("file");

fileInput?.addEventListener("change", async () => {
  const [file] = fileInput.files;
  const { text } = fileInput.form.elements;
  let errorMessage = "";
  if (file?.size > MAX_FILE_BYTES)
    errorMessage =
      "This page takes up to 15 kB. Add a larger file with the command stimloop exercises add.";
  else if (file) {
    try {
      text.value = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
    } catch {
      errorMessage = "This file is not UTF-8 text. Save it as UTF-8.";
    }
  }
  fileInput.value = ""; // Otherwise selecting the same file again would fire no change event.
  fileInput.setCustomValidity(errorMessage);
  fileInput.reportValidity();
  text.oninput = () => fileInput.setCustomValidity("");
});

const addedExercise = document.getElementById(
  `exercise-${new URLSearchParams(location.search).get("added")}`,
);
if (addedExercise) {
  addedExercise.open = true;
  addedExercise.querySelector("summary").focus();
}
