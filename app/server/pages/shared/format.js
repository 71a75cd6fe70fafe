const NONE = "–";

export function count(value) {
  return Math.round(value).toLocaleString("en");
}

export function plural(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function dollars(value) {
  if (value == null) return NONE;
  const amount = Number(value);
  if (amount > 0 && amount < 0.00005) return "<$0.0001";
  const digits = amount && amount < 1 ? 4 : 2;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** A total of dollars. It leaves out models whose price is not known, so after model calls 0 need not mean free. */
export function cost(value, modelCalls) {
  return value != null && modelCalls && !Number(value) ? "none known" : dollars(value);
}

export function bytes(size) {
  const [unit, each] = size < 1e3 ? ["B", 1] : size < 1e6 ? ["kB", 1e3] : ["MB", 1e6];
  return `${Number((size / each).toFixed(1))} ${unit}`;
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds < 0.9995) return `${(seconds * 1000).toFixed(seconds && seconds < 0.01 ? 1 : 0)} ms`;
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
    ["s", 1],
  ];
  const [unit, size] = units.find(([, each]) => seconds >= each) ?? units.at(-1);
  return `${Number((seconds / size).toFixed(1))} ${unit}`;
}

export function percent(part, whole) {
  return whole ? `${((100 * part) / whole).toFixed(1)}%` : NONE;
}

const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** A Unix time or an ISO date, in the reader's time zone. */
export function moment(time) {
  return MOMENT.format(new Date(typeof time === "number" ? time * 1000 : time));
}
