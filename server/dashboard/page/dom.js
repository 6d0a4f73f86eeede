// Describes elements, and brings the page in line with a description. A string only ever becomes a text node or an
// attribute. Elements that stay are changed in place, which keeps focus, selection and scroll.

export const byId = (id) => document.getElementById(id);

// h describes an element, such as h("p.bad", {key: id}, "text"). Children may be nested in arrays; false and null are left out.
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const name = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: name || null }, children };
}

const shown = new WeakMap(); // what each node was last made from

// render makes these the children of an element. A description that is the very same object as last time costs nothing.
export function render(parent, ...children) {
  const wanted = new Map();
  children.flat(Infinity).forEach((child, index) => {
    if (child || child === 0) wanted.set(`${child.tag} ${child.props?.key ?? index}`, child);
  });
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = shown.get(node)?.key;
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = kept.get(key) ?? create(child.tag, parent);
    const before = shown.get(node)?.child;
    if (before !== child) (child.tag ? updateElement : updateText)(node, child, before);
    shown.set(node, { key, child });
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(tag, parent) {
  if (!tag) return document.createTextNode("");
  return document.createElementNS(tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI, tag);
}

function updateText(node, text) {
  text = String(text);
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

function updateElement(node, { props, children }, before) {
  for (const name in { ...before?.props, ...props }) {
    const value = props[name];
    if (name === "key" || value === before?.props[name]) continue;
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") node.style.cssText = value ?? ""; // the policy forbids the attribute
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  render(node, children);
}
