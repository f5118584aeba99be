// The tolerability rating form and the adverse event form.

import { sendRequest } from "../api.js";
import { setText, setTextOrHide, showToast } from "../dom.js";
import { stopOrAlert } from "../stop.js";

// crypto.randomUUID exists only in a secure context; getRandomValues exists in any.
const generateEventId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");

export class SafetyForms {
  #station;
  #parts;
  /** The patient and session on screen, or null. */
  #current = null;
  /** The id, patient and session of the open report, fixed until it is recorded or discarded. */
  #draft = null;
  /** The session that the rating form posts to. */
  #ratedSession = null;

  constructor(station, parts) {
    this.#station = station;
    this.#parts = parts;
    const { tolerability, adverse, "adverse-fold": details } = parts;
    tolerability.addEventListener("sent", () => {
      tolerability.reset();
      showToast("The rating is recorded.");
    });
    details.ontoggle = () => {
      if (details.open) {
        stopOrAlert(station);
        this.#draft ??= this.#current && { id: generateEventId(), ...this.#current };
      } else if (!this.#hasText()) this.#draft = null;
      this.#render();
    };
    adverse.onreset = () => {
      this.#draft = null;
      details.open = false;
      setTextOrHide(parts["adverse-error"], "");
    };
    adverse.onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    addEventListener("beforeunload", (event) => this.#hasText() && event.preventDefault());
  }

  /** `setup` is that of the session on screen, or null if there is none to report on. */
  render(setup) {
    this.#current = setup && { patient: setup.patient, session: setup.session };
    const { tolerability, adverse } = this.#parts;
    // An open, empty form would file the next patient's report under the previous patient.
    if (setup && this.#draft && !this.#isDraftCurrent() && !this.#hasText()) adverse.reset();
    if (setup && setup.session !== this.#ratedSession) {
      this.#ratedSession = setup.session;
      tolerability.reset(); // A half-typed rating must not be filed on the next session.
      tolerability.dataset.send = `POST /api/sessions/${setup.session}/tolerability`;
    }
    this.#render();
  }

  #hasText() {
    return Boolean(this.#parts.adverse.elements.description.value.trim());
  }

  #isDraftCurrent() {
    return this.#draft.session === this.#current?.session;
  }

  #render() {
    const { wellbeing, tolerability, "adverse-subject": subject } = this.#parts;
    wellbeing.hidden = !(this.#current || this.#draft);
    tolerability.hidden = !this.#current;
    if (!this.#draft) return;
    const session = this.#isDraftCurrent()
      ? "this session"
      : "their earlier session, not the one on screen";
    setText(subject, `For patient ${this.#draft.patient}, in ${session}.`);
  }

  async #submit() {
    const { adverse, "adverse-error": error } = this.#parts;
    if (!this.#draft || !this.#hasText() || adverse.ariaBusy === "true") return;
    const { description } = adverse.elements;
    const report = { ...this.#draft, description: description.value };
    adverse.ariaBusy = "true";
    description.readOnly = true;
    // The server disarms too, but only this Stop raises the page's alarm if it fails.
    if (this.#isDraftCurrent()) await stopOrAlert(this.#station);
    try {
      await sendRequest("POST", "/api/adverse-events", report);
      if (this.#draft?.id === report.id) adverse.reset();
      showToast(`The adverse event is recorded for patient ${report.patient}.`);
    } catch ({ message }) {
      const outcome = message.includes("recorded")
        ? ""
        : " The adverse event is NOT confirmed as recorded.";
      setTextOrHide(
        error,
        `${message}${outcome} Your text is still here, and it is safe to send it again.`,
      );
    }
    adverse.ariaBusy = "false";
    description.readOnly = false;
  }
}
