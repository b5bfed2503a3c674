import { h } from "./ui/dom.js";
import { field } from "./ui/widgets.js";

/**
 * @param {string} token The one that was tried last.
 * @param {string} reason Why that one did not work.
 * @param {(token: string) => void} onSubmit
 */
export function signInForm(token, reason, onSubmit) {
  const input = h("input", {
    type: "password",
    value: token,
    required: true,
    autocomplete: "current-password",
    // A header can hold nothing else.
    pattern: "[ -~]+",
    title: "A token has only ASCII letters, digits and punctuation.",
  });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit(input.value.trim());
  };
  return h(
    "main",
    { class: "sign-in" },
    h(
      "form",
      { onsubmit },
      h("img", { src: "icon.svg", alt: "", width: 36, height: 36 }),
      h("h1", {}, "Sign in to the console"),
      h(
        "p",
        { class: "muted" },
        "Enter the token that you were given. If you run the server yourself, open the address that it printed.",
      ),
      field("Token", input),
      h("p", { class: "error", role: "alert" }, reason),
      h("button", { class: "button primary" }, "Sign in"),
    ),
  );
}
