// What has been typed into a form and not saved. It lasts as long as the tab.

/** @typedef {Record<string, string[]>} Values By the names of the fields. */

/**
 * @param {string} key
 * @param {Values} initial What the form shows if nothing has been typed.
 */
export function draftOf(key, initial) {
  const stored = `rouse.draft.${key}`;
  /** @type {Values} */
  const typed = JSON.parse(sessionStorage.getItem(stored) ?? "{}");
  const text = (/** @type {Maybe<string[]>} */ values) => (values ?? []).toSorted().join("\n").trim();
  /**
   * @param {string} name
   * @param {string[]} values
   */
  const differs = (name, values) => text(values) !== text(initial[name]);
  return {
    values: { ...initial, ...typed },
    isTyped: Object.keys(typed).length > 0,
    differs,
    /** @param {HTMLFormElement} form Only its fields that differ are kept, so the others follow a change from elsewhere. */
    save(form) {
      const data = new FormData(form);
      const names = [...form.querySelectorAll("[name]")].map((it) => it.getAttribute("name") ?? "");
      const all = names.map((name) => /** @type {const} */ ([name, data.getAll(name).map(String)]));
      sessionStorage.setItem(stored, JSON.stringify(Object.fromEntries(all.filter(([name, values]) => differs(name, values)))));
    },
    discard: () => sessionStorage.removeItem(stored),
  };
}
