import { h } from "../ui/dom.js";
import { button } from "../ui/widgets.js";

/**
 * Buttons that each show one of these elements, at first the first.
 * @param {Record<string, HTMLElement>} views By name.
 */
export function switcher(views) {
  const parts = Object.entries(views).map(([name, element]) => {
    return { name, element, control: button(name, () => show(name), "quiet") };
  });

  /** @param {string} chosen */
  function show(chosen) {
    for (const { name, element, control } of parts) {
      element.hidden = name !== chosen;
      control.ariaPressed = String(name === chosen);
    }
  }

  show(parts[0].name);
  return {
    buttons: h("div", { class: "switcher" }, ...parts.map(({ control }) => control)),
    elements: Object.values(views),
    /** @param {string | undefined} only The one name to offer. Without it, all are offered. */
    showOnly(only) {
      for (const { name, control } of parts) control.hidden = Boolean(only) && name !== only;
      if (only) show(only);
      else if (parts.every(({ element }) => element.hidden)) show(parts[0].name);
    },
  };
}
