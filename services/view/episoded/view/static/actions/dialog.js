// The dialog in which an operator confirms an action. The window fires `acted` once the daemon has taken one.

import { fill, h, sentence } from "../dom.js";
import { get, getJson } from "../source.js";

/** @import { Child } from "../dom.js" */
/** @import { Row } from "../source.js" */

const TOKEN_HEADER = "X-Episoded-Write-Token";
const NAME_KEY = "episoded.name";
/** Kept only while this page is open, so that it is stored nowhere. */
let writeToken = "";

/** @param {string} [name] Stores it; without it, gives the stored one. */
function storedName(name) {
  try {
    if (name !== undefined) localStorage.setItem(NAME_KEY, name);
    return localStorage.getItem(NAME_KEY) ?? "";
  } catch {
    return ""; // the browser does not allow storage
  }
}

/** @param {string} words @param {HTMLElement} control */
export function labelled(words, control) {
  return h("label", {}, h("span", {}, words), control);
}

/** Its second half would confirm the next step unread. @param {MouseEvent} event */
function ignoreDoubleClick(event) {
  if (event.detail > 1) event.preventDefault();
}

export class ActionDialog {
  #by = h("input", { required: true, maxlength: 200, value: storedName() });
  #note = h("input", { maxlength: 2000, placeholder: "For whoever looks next" });
  #token = h("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" });
  #problem = h("p", { class: "problem", role: "alert" });
  #content = h("div");
  #submit = h("button", { class: "primary", hidden: true, click: ignoreDoubleClick });
  #close = h("button", { type: "button", click: () => this.close() }, "Cancel");
  /** @type {() => Promise<unknown>} */ #onSubmit = () => Promise.resolve();
  #needsToken = false;

  /** @param {string} title @param {string} target An incident, alert or episode. @param {string} summary */
  constructor(title, target, summary) {
    this.target = target;
    /** @param {Event} event */
    const submit = (event) => {
      event.preventDefault();
      this.attempt(this.#onSubmit);
    };
    this.element = h(
      "dialog",
      { class: "action", "aria-label": title, close: () => this.element.remove() },
      h("h2", {}, title),
      h("p", { class: "remark" }, summary),
      h("form", { submit }, this.#content, h("footer", {}, this.#problem, this.#close, this.#submit)),
    );
    this.#token.value = writeToken;
    this.open();
  }

  open() {
    if (this.element.open) return;
    document.body.append(this.element);
    this.element.showModal();
  }

  close() {
    this.element.close();
  }

  /** Shows a failure in the dialog, and takes no second click meanwhile. @param {() => Promise<unknown>} work */
  async attempt(work) {
    this.#submit.disabled = true;
    fill(this.#problem);
    try {
      await work();
    } catch (error) {
      const { message } = /** @type {Error} */ (error);
      fill(this.#problem, sentence(message.includes(TOKEN_HEADER) ? "That is not the write token" : message));
    }
    this.#submit.disabled = false;
  }

  /**
   * What this browser may do, or null if it may not write: then the dialog says what to do instead.
   * @param {string} command The same action in a terminal.
   * @returns {Promise<Row | null>}
   */
  async permissions(command) {
    const allowed = await getJson("api/actions");
    this.#needsToken = allowed.writes === "token";
    if (allowed.writes !== "off") return allowed;
    this.tell(
      h(
        "p",
        {},
        "This daemon takes no actions from browsers until its setting ",
        h("code", {}, "write_token"),
        " is set. In a terminal:",
      ),
      h("pre", {}, command),
    );
    return null;
  }

  /** Whether a request would be refused for want of the write token. */
  get lacksToken() {
    return this.#needsToken && !writeToken;
  }

  /** The fields that say who acts and why. */
  get signature() {
    return [labelled("Your name", this.#by), labelled("Note", this.#note), this.tokenField];
  }

  get tokenField() {
    return this.#needsToken && labelled("Write token", this.#token);
  }

  /** @param {string} words On the button. @param {() => Promise<unknown>} onSubmit @param {(Child | Child[])[]} content */
  ask(words, onSubmit, ...content) {
    fill(this.#content, ...content);
    fill(this.#close, "Cancel");
    this.offer(words, onSubmit);
    // The focus never stays on the button that confirms, where a second press of Enter would find it.
    const empty = [...this.#content.querySelectorAll("input")].find(
      (input) => input.required && !input.value,
    );
    (empty ?? this.#close).focus({ preventScroll: true });
  }

  /** Changes only the main button. @param {string} words @param {() => Promise<unknown>} onSubmit */
  offer(words, onSubmit) {
    this.#onSubmit = onSubmit;
    fill(this.#submit, words);
    this.#submit.hidden = false;
  }

  /** @param {(Child | Child[])[]} content */
  tell(...content) {
    fill(this.#content, ...content);
    fill(this.#close, "Close");
    this.#submit.hidden = true;
  }

  /** @param {string} action @param {Row} [fields] @returns {Promise<Row>} */
  async post(action, fields) {
    const [by, note, token] = [this.#by.value.trim(), this.#note.value.trim(), this.#token.value.trim()];
    const response = await get(`api/actions/${action}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(token && { [TOKEN_HEADER]: token }) },
      body: JSON.stringify({ target: this.target, by, note, ...fields }),
      // A resend answers only when it is done, and giving up here would not stop it.
      signal: null,
    });
    writeToken = token;
    storedName(by);
    dispatchEvent(new Event("acted"));
    return response.json();
  }
}
