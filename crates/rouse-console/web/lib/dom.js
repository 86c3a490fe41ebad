// Builds elements and updates them in place. Strings become text nodes, and are never parsed as HTML.

const SVG_TAGS = new Set(["svg", "path", "rect", "g", "title"]);
const HANDLERS = ["onclick", "onsubmit", "oninput", "onchange"];

/** Characters that are invisible or reorder text. Joiners are allowed, for emoji and some scripts. */
const UNSEEN = /(?![\t\n\u200c\u200d]|\r\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** @param {string} character */
export function spelledOut(character) {
  return `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

/**
 * @param {string} spec A tag with any classes, such as `p.muted`.
 * @param {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} [attributes]
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0 || value === "") element.setAttribute(name, String(value));
  }
  append(element, children);
  return element;
}

/**
 * @param {Element} parent
 * @param {Child} child
 */
function append(parent, child) {
  if (Array.isArray(child)) for (const each of child) append(parent, each);
  else if (child instanceof Node) parent.append(child);
  else if (child || child === 0) parent.append(String(child).replace(UNSEEN, spelledOut));
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? "") : ""}`;
}

/**
 * Gives `parent` these children with as few changes as it can, so that focus, selection and
 * typed input are kept. `data-key` identifies siblings, and the content of a `data-kept` element is left alone.
 *
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  const spare = Map.groupBy([...parent.childNodes], identity);
  const children = wanted.map((fresh) => {
    const old = spare.get(identity(fresh))?.shift();
    if (old) update(old, fresh);
    return old ?? fresh;
  });
  const focused = document.activeElement;
  const place = [...parent.children].findIndex((child) => child.contains(focused));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
  if (place >= 0 && document.activeElement !== focused) {
    const heir = parent.children[place] ?? parent.lastElementChild;
    focusNear(focused?.isConnected ? focused : heir?.matches("a, button, input, select, textarea") ? parent : (heir ?? parent));
  }
}

/**
 * Keeps the keyboard's place when the focused element has moved or gone. The focus goes to no other button, since
 * a second press of Enter would then do something else.
 *
 * @param {Element | null} element
 */
function focusNear(element) {
  for (; element; element = element.parentElement) {
    if (!(element instanceof HTMLElement)) continue;
    if (element.tabIndex < 0) element.tabIndex = -1;
    element.focus({ preventScroll: true });
    if (document.activeElement === element) return;
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-kept") && fresh.hasAttribute("data-kept")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (name === "tabindex" && old === document.activeElement) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
  patch(old, [...fresh.childNodes]);
}
