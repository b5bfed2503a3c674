/**
 * Follow the end of growing content while the reader is at the end, and otherwise stay put.
 * @param {HTMLElement} scroller
 * @param {HTMLElement} content
 */
export function keepDistanceToEnd(scroller, content) {
  const distance = () => scroller.scrollHeight - scroller.clientHeight - scroller.scrollTop;
  /** @type {number | undefined} */
  let kept = 0;
  let lastTop = 0;
  const restore = () => {
    if (kept !== undefined) scroller.scrollTop += distance() - kept;
    lastTop = scroller.scrollTop;
  };
  scroller.addEventListener("scroll", () => {
    if (distance() < 4) kept = 0;
    else if (scroller.scrollTop < lastTop) kept = undefined;
    lastTop = scroller.scrollTop;
  });
  // What the reader opens must stay where it is, and not be pushed up by its own content.
  content.addEventListener("click", ({ target }) => {
    if (/** @type {Element} */ (target).closest("summary, .long-text button")) kept = undefined;
  });
  const observer = new ResizeObserver(() => {
    if (distance() < 4) kept ??= 0;
    restore();
  });
  observer.observe(content);
  observer.observe(scroller);
  return {
    toEnd() {
      kept = 0;
      restore();
    },
    /** @param {() => Promise<void>} addAbove What is in view stays there while this runs. */
    async during(addAbove) {
      kept = distance();
      await addAbove();
      restore();
      if (kept) kept = undefined;
    },
  };
}
