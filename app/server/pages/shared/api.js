// Talking to the site that served the page, and noticing when it cannot be reached.

const trouble = document.getElementById("trouble");
const site = document.body.dataset;

/** It is kept by the page's path: a server and an inspector may share an origin, and neither may get the other's. */
export const token = {
  get: () => sessionStorage.getItem(`covey.token ${location.pathname}`),
  set: (value) => sessionStorage.setItem(`covey.token ${location.pathname}`, value),
};

export class Refusal extends Error {
  constructor(status, { code, message = `The ${site.name} answered ${status}.` } = {}) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export function query(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value));
}

export function link(view, values = {}) {
  return `#/${view}?${query(values)}`;
}

/** A GET, or with a `body` of JSON text a POST. */
export async function request(path, values = {}, { body, signal } = {}) {
  const response = await fetch(`${site.api}/${path}?${query(values)}`, {
    method: body ? "POST" : "GET",
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
    body,
    signal,
  });
  dispatchEvent(new Event("reached"));
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("locked"));
  const refusal = await response.json().catch(() => null);
  throw new Refusal(response.status, refusal?.error);
}

export async function get(path, values, signal) {
  return (await request(path, values, { signal })).json();
}

export async function post(path, data, signal) {
  return (await request(path, {}, { body: JSON.stringify(data), signal })).json();
}

export function explain(error) {
  return error instanceof Refusal ? error.message : `The ${site.name} cannot be reached.`;
}

/** Say in `element` why something that the person did has failed. That the site is away is said only while it is. */
export function showFailure(element, error) {
  const text = (element.textContent = explain(error));
  if (error instanceof Refusal) return;
  const update = () => {
    if (element.textContent === text)
      element.textContent = `The ${site.name} was away, and is back. Try again if that did not go through.`;
  };
  addEventListener("reached", update, { once: true });
}

const failing = new Map();

function report(source, message) {
  if (message) failing.set(source, message);
  else failing.delete(source);
  trouble.textContent = failing.values().next().value ?? "";
  trouble.hidden = !failing.size;
}

/**
 * Call `refresh` until `signal` aborts or it returns false. A slow store is asked less often. A request that failed is
 * made again, unless it is itself at fault.
 */
export async function poll(signal, seconds, refresh) {
  signal.addEventListener("abort", () => report(refresh, null));
  while (!signal.aborted) {
    const began = performance.now();
    try {
      const again = await refresh();
      report(refresh, null);
      if (again === false) return;
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 400) return report(refresh, explain(error));
      if (!(error instanceof Refusal)) console.warn(error);
      report(refresh, error.status === 401 ? null : `${explain(error)} Trying again.`);
    }
    await new Promise((wake) => setTimeout(wake, Math.max(seconds * 1000, 4 * (performance.now() - began))));
    if (document.hidden)
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
  }
}

/** `job`, never twice at once. The calls that are made while it runs share one more run after it. */
export function serially(job) {
  let [last, next] = [Promise.resolve(), null];
  const begin = () => {
    next = null;
    return job();
  };
  return () => (next ??= last = last.then(begin, begin));
}

export function once(signal, load) {
  return poll(signal, 3, () => load().then(() => false));
}
