// A run's files and attachments. A function `load` fetches one as a Blob, since a link could not carry the token.

import { explain } from "./api.js";
import { card, h, put } from "./dom.js";
import { bytes } from "./format.js";
import { Markdown } from "./markdown.js";

const LONGEST_VIEW = 500_000;
const WIDEST_PICTURE = 1600;

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** `load` takes a path. */
export function drawFiles(files, load) {
  const row = ({ path, size }) =>
    h(
      "div.entry",
      opener(path, () => load(path)),
      h("span.muted.number", bytes(size)),
    );
  return card(["Files", h("span.muted.small", files.length)], h("div.entries", files.map(row)));
}

/** A button that shows a file over the page. */
export function opener(name, load) {
  return h("button.link.code.line", { title: name, onclick: () => view(name, load) }, name);
}

/** An attachment. An image is fetched when it comes into view. */
export function drawMedia({ name, type, size }, load) {
  const caption = h(
    "figcaption.row.small",
    opener(name || "attachment", load),
    h("span.muted", `${type}, ${bytes(size)}`),
  );
  const frame = type.startsWith("image/") && h("div.frame");
  if (frame) {
    const watcher = new IntersectionObserver(async (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      watcher.disconnect();
      const failed = (error) => h("p.error", explain(error));
      put(
        frame,
        (await load().then((blob) => picture(blob, name), failed)) ?? h("p.muted", "It cannot be shown here."),
      );
    });
    watcher.observe(frame);
  }
  return h("figure", frame, caption);
}

async function view(name, load) {
  const [body, actions] = [h("div", h("p.muted", "Loading…")), h("div.row")];
  const close = h("button", { onclick: () => dialog.close(), autofocus: true }, "Close");
  const head = h("div.row.spread.toolbar", h("h1.line.code", name), h("div.row", actions, close));
  const dialog = h("dialog.card", { "aria-label": name, onclose: () => dialog.remove() }, head, body);
  document.body.append(dialog);
  dialog.showModal();
  try {
    const blob = await load();
    put(actions, h("button", { onclick: () => save(blob, name.split("/").at(-1)) }, "Download"));
    put(body, (await picture(blob, name)) ?? (await text(blob, name)));
  } catch (error) {
    put(body, h("p.error", explain(error)));
  }
}

/** Only pixels reach the page, so an image can neither run nor load anything. Null for what is not an image. */
async function picture(blob, name) {
  const image = await createImageBitmap(blob).catch(() => null);
  if (!image) return null;
  const scale = Math.min(1, WIDEST_PICTURE / Math.max(image.width, image.height));
  const [width, height] = [image.width, image.height].map((side) => Math.ceil(side * scale));
  const canvas = h("canvas", { width, height, role: "img", "aria-label": name || "image" });
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
  image.close();
  return canvas;
}

async function text(blob, name) {
  const item = { text: await blob.slice(0, LONGEST_VIEW).text() };
  if (item.text.includes("\0")) return h("p.muted", `It is neither text nor an image. Download it to open it.`);
  if (/\.(md|markdown)$/i.test(name) && blob.size <= LONGEST_VIEW) {
    const markdown = new Markdown();
    await markdown.load([item]);
    return markdown.draw(item);
  }
  const rest = blob.size > LONGEST_VIEW && h("p.muted", `The download has all ${bytes(blob.size)}.`);
  return [h("div.text.code", item.text), rest];
}
