// Starts the dashboard: the address chooses a view, the session loads its data, and the frame draws both.

import { closeDialog, forgetOutcome } from "./actions/confirm.js";
import { patch } from "./dom/patch.js";
import { drawWith, redraw } from "./dom/redraw.js";
import { currentRoute } from "./live/route.js";
import { mayAct, refreshNow, session, show } from "./live/session.js";
import { viewFor } from "./views/catalogue.js";
import { frame, pageTitle } from "./views/frame.js";

function navigate() {
  const route = currentRoute();
  if (route.path !== session.route.path || route.query.cursor !== session.route.query.cursor) scrollTo(0, 0);
  // A confirmation must not outlive the page that it was about.
  if (route.path !== session.route.path) closeDialog();
  show(route, viewFor(route));
}

drawWith(() => {
  // Nor may it outlive the right to act, as at a sign-out.
  if (!mayAct()) {
    closeDialog();
    forgetOutcome();
  }
  patch(document.getElementById("screen"), frame());
  document.title = pageTitle();
});
addEventListener("hashchange", navigate);
addEventListener("online", refreshNow);
document.addEventListener("visibilitychange", refreshNow);
// Ages and countdowns move with no news from the service.
setInterval(() => document.hidden || redraw(), 1_000);
navigate();
