// Asks before anything is changed. The dialog is outside the screen, so no refresh touches it.

import { h } from "../dom/elements.js";
import { patch } from "../dom/patch.js";
import { clusterApi, request } from "../live/requests.js";
import { mayAct, refreshNow, session } from "../live/session.js";
import { inLocalTime } from "../parts/prose.js";

const OUTCOME_MS = 6_000;
let outcomeTimer;

/**
 * Nothing, for a token that may not act. An action has:
 * - a `verb`, a `subject`, and optionally `harmful`, `fields`, and other words for the button that says `yes`;
 * - its `effect`: a text, or a function from the fields' values and the `facts` to one;
 * - `call(values)`, which gives [method, path segments, body, query], and `outcome(reply)`;
 * - optionally `warning(values, facts)`, a text or nothing. The `facts` are the page's, until `look(api)` reads them
 *   again just before the call. If that brings a new warning, the call waits for a second yes.
 */
export function actionButton(action) {
  const props = { key: action.verb, "aria-label": `${action.verb} ${action.subject}`, onclick: () => ask(action) };
  return mayAct() && h("button", props, action.verb);
}

export function spanField(label, name, initial, options) {
  const choices = options.map(([seconds, text]) => h("option", { value: String(seconds) }, text));
  return h("label", label, h("select", { name, "aria-label": label, value: String(initial) }, choices));
}

export function reasonField(value) {
  return h("label", "Reason (optional)", h("input", { name: "reason", value, maxlength: 1000, autocomplete: "off" }));
}

export function closeDialog() {
  document.querySelector("dialog")?.close();
}

export function forgetOutcome() {
  document.getElementById("outcome").replaceChildren();
}

function ask(action) {
  const api = clusterApi(session.cluster.name);
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const send = sender(api);
  const values = () => Object.fromEntries(new FormData(dialog.querySelector("form")));
  let { facts } = action;
  let sending = false;
  let warned, refusal;

  async function submit(event) {
    event.preventDefault();
    if (sending) return;
    const chosen = values();
    const accepted = warned;
    [sending, refusal] = [true, null];
    draw(chosen);
    try {
      if (action.look) facts = await action.look(api);
      const warning = action.warning?.(chosen, facts);
      if (warning && warning !== accepted) refusal = "Nothing was done yet, as things have changed. Confirm to go on.";
      else if (dialog.open) {
        announce(action.outcome(await send(...action.call(chosen))));
        dialog.close();
      }
    } catch (error) {
      refusal = inLocalTime(error.message);
      if (!dialog.open && mayAct()) announce(`${action.verb} ${action.subject}: ${refusal}`);
    }
    sending = false;
    if (dialog.open) draw(values());
    refreshNow();
  }

  /** Without `chosen`, it draws the fields from which the values then come. */
  function draw(chosen) {
    const effect = typeof action.effect === "function" ? chosen && action.effect(chosen, facts) : action.effect;
    warned = chosen && action.warning?.(chosen, facts);
    const back = h("button", { type: "button", autofocus: !action.fields, onclick: () => dialog.close() }, "Go back");
    const go = h(
      "button",
      { class: action.harmful ? "danger" : "primary", "aria-disabled": String(sending) },
      action.yes ?? action.verb,
    );
    patch(
      dialog,
      h(
        "form",
        { onsubmit: submit, oninput: () => draw(values()) },
        h("h2", { id: "question" }, `${action.verb} `, h("bdi", action.subject), " in ", h("bdi", api.name), "?"),
        h("p.muted", effect),
        action.fields,
        warned && h("p.notice.amber.warning", { role: "alert" }, warned),
        refusal && h("p.notice.red", { role: "alert" }, refusal),
        h("footer", back, go),
      ),
    );
  }

  dialog.setAttribute("aria-labelledby", "question");
  dialog.onclose = () => dialog.remove();
  draw();
  draw(values());
  dialog.showModal();
}

/** If a reply is lost and the same is sent again, the service does the work once. */
function sender(api) {
  let last, key;
  return async (method, segments, body, query) => {
    const asked = JSON.stringify([segments, body, query]);
    if (asked !== last) [last, key] = [asked, crypto.getRandomValues(new Uint32Array(4)).join("-")];
    const headers = method === "POST" ? { "Idempotency-Key": key } : {};
    try {
      return await request(method, api.address(segments, query), { body, headers });
    } catch (error) {
      const unsure = error.status === 0 || error.status >= 500;
      if (unsure) error.message += " This may or may not have been done. It is safe to try again.";
      throw error;
    }
  };
}

function announce(text) {
  document.getElementById("outcome").textContent = text;
  clearTimeout(outcomeTimer);
  outcomeTimer = setTimeout(forgetOutcome, OUTCOME_MS);
}
