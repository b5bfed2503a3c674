// Signs in, and then shows the console until the token is refused or the person signs out.

import { Inbox } from "./approvals/inbox.js";
import { getToken, request, RequestError, setToken, url } from "./gateway/api.js";
import { shell } from "./shell.js";
import { signInForm } from "./sign-in.js";
import { fill } from "./ui/dom.js";
import { clearTab } from "./ui/drafts.js";
import { explain } from "./ui/errors.js";

const REFUSED =
  "The server does not accept this token. It may be mistyped or have expired. Enter a valid one.";

let running = new AbortController();

/** Take a token from the address, where it must not stay to be copied or bookmarked. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  setToken(token);
  history.replaceState(null, "", "#/");
  return true;
}

async function start() {
  running.abort();
  const { signal } = (running = new AbortController());
  if (!getToken()) return askForToken("");
  try {
    const [me, { agents }] = await Promise.all(
      ["me", "agents"].map((path) => request("GET", url([path]))),
    );
    if (signal.aborted) return;
    addEventListener("unauthorized", () => askForToken(REFUSED), { signal });
    const app = { me, agents, inbox: new Inbox(signal) };
    fill(document.body, ...shell(app, signal, signOut));
  } catch (error) {
    const refused = error instanceof RequestError && error.status === 401;
    if (!signal.aborted) askForToken(refused ? REFUSED : explain(error));
  }
}

/** @param {string} reason */
function askForToken(reason) {
  running.abort();
  document.title = "Sign in · makaio console";
  const form = signInForm(getToken() ?? "", reason, (token) => {
    setToken(token);
    start();
  });
  fill(document.body, form);
  form.querySelector("input")?.focus();
}

function signOut() {
  clearTab();
  history.replaceState(null, "", "#/");
  start();
}

addEventListener("hashchange", () => takeToken() && start());
takeToken();
start();
