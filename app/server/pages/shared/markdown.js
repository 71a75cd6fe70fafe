// Markdown. The server parses it into trees of elements, so no text is ever read as HTML here.

import { post } from "./api.js";
import { h } from "./dom.js";

const [MOST_TEXTS, MOST_CHARACTERS] = [200, 50_000]; // in one request

/** The parsed texts of one list of steps or messages. An item is {text, is_partial}. */
export class Markdown {
  #trees = new Map();

  /** Parse those of the items that are new, and forget all others. */
  async load(items, signal) {
    const texts = new Set(items.map((item) => split(item)[0]).filter((text) => text && text.length <= MOST_CHARACTERS));
    const trees = new Map([...this.#trees].filter(([text]) => texts.has(text)));
    for (const batch of batches([...texts].filter((text) => !trees.has(text)))) {
      const parsed = await post("page/markdown", { texts: batch.map((text) => text.toWellFormed()) }, signal);
      batch.forEach((text, index) => trees.set(text, parsed[index]));
    }
    this.#trees = trees;
  }

  /** An item that was not loaded is drawn as plain text. */
  draw(item) {
    const [whole, rest] = split(item);
    const tree = this.#trees.get(whole);
    return h("div.prose", tree ? [tree.map(element), rest && h("p.text", rest)] : h("p.text", item.text));
  }
}

/** Of a text that is still being written, only whole paragraphs are parsed, so that a token costs no request. */
function split({ text = "", is_partial }) {
  const end = is_partial ? text.lastIndexOf("\n\n") : text.length;
  return end < 0 ? ["", text] : [text.slice(0, end), text.slice(end + 2)];
}

function* batches(texts) {
  let [batch, size] = [[], 0];
  for (const text of texts) {
    if (batch.length === MOST_TEXTS || size + text.length > MOST_CHARACTERS) {
      yield batch;
      [batch, size] = [[], 0];
    }
    batch.push(text);
    size += text.length;
  }
  if (batch.length) yield batch;
}

function element(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, children] = node;
  const drawn = h(tag, attributes, children.map(element));
  return tag === "table" ? h("div.scroll", drawn) : drawn;
}
