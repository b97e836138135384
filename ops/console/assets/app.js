// Shows the page that the address names, and keeps it current.

import { actors } from "./actors.js";
import { isSignedIn, Refusal, signIn, signOut } from "./api.js";
import { card, form, html } from "./dom.js";
import { messages } from "./messages.js";
import { nodes } from "./nodes.js";
import { regions } from "./regions.js";
import { topic } from "./topic.js";
import { topics } from "./topics.js";

/**
 * @typedef {object} Page
 * @property {() => Promise<import("./dom.js").Child[]>} load Fetches and draws it.
 * @property {boolean} [still] Whether it is drawn only once.
 */

/** @type {Map<string, [tab: string, open: (parameters: URLSearchParams) => Page]>} */
const PAGES = new Map([
  ["regions", ["regions", regions]],
  ["topics", ["topics", topics]],
  ["topic", ["topics", topic]],
  ["messages", ["topics", messages]],
  ["nodes", ["nodes", nodes]],
  ["actors", ["actors", actors]],
]);
const PAUSE_MS = 1000;

const [main, problem, session] = ["main", "#problem", "#session"].map((
  selector,
) => /** @type {HTMLElement} */ (document.querySelector(selector)));
/** Counts the pages opened, so that one that has been left stops. */
let visits = 0;

/** @param {string | null} reason */
function complain(reason) {
  problem.hidden = reason === null;
  problem.replaceChildren(html("span", {}, reason));
  main.classList.toggle("stale", reason !== null && !main.querySelector(".sign-in"));
}

function showSignIn() {
  const fields = form(
    ({ user, secret }) => {
      signIn(user, secret);
      open();
    },
    html("label", {}, "User", html("input", { name: "user", placeholder: "none, with a token" })),
    html("label", {}, "Password or token", html("input", { name: "secret", type: "password", required: "" })),
    html("button", {}, "Sign in"),
  );
  main.replaceChildren(html("h1", { class: "sign-in" }, "Sign in"), card("", fields));
}

function showSession() {
  const button = html("button", {}, "Sign out");
  button.addEventListener("click", () => {
    signOut();
    open();
  });
  session.replaceChildren(isSignedIn() ? button : "");
}

/** Drawing again would take away a selection, an open menu, the keyboard's place or a link that is being clicked. */
function isInUse() {
  const isHeld = main.querySelector(":active, :focus-visible, select:focus");
  return main.hasChildNodes() && (document.hidden || getSelection()?.type === "Range" || !!isHeld);
}

async function open() {
  const visit = ++visits;
  const [name, query] = location.hash.slice(1).split("?");
  const [tab, make] = PAGES.get(name) ?? ["regions", regions];
  for (const anchor of document.querySelectorAll("nav a")) {
    anchor.ariaCurrent = anchor.getAttribute("href") === `#${tab}` ? "page" : null;
  }
  showSession();
  main.replaceChildren();
  const page = make(new URLSearchParams(query));
  while (visit === visits) {
    const start = performance.now();
    const drawn = isInUse() ? null : await page.load().catch((error) => Object(error));
    if (visit !== visits) return;
    if (Array.isArray(drawn)) {
      if (!isInUse()) main.replaceChildren(html("div", {}, ...drawn));
      complain(null);
      if (page.still) return;
    } else if (drawn instanceof Refusal && [401, 403].includes(drawn.status)) {
      showSignIn();
      return complain(isSignedIn() ? drawn.message : null);
    } else if (drawn) {
      complain(drawn.message);
    }
    // A page that is costly for the region is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(PAUSE_MS, 4 * (performance.now() - start))));
  }
}

addEventListener("hashchange", open);
open();
