// Words for numbers.

export const figure = (n) => n.toLocaleString("en", n < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });

function scaled(n, step, units) {
  const power = Math.min(Math.max(Math.floor(Math.log(n) / Math.log(step)) || 0, 0), units.length - 1);
  return `${figure(n / step ** power)} ${units[power]}`;
}

export const bytes = (n) => scaled(n, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
export const byteRate = (n) => scaled(n, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
export const bitRate = (n) => scaled(8 * n, 1000, ["b/s", "kb/s", "Mb/s", "Gb/s"]);
export const flops = (multiplyAdds) => scaled(multiplyAdds / 5e8, 1000, ["GFLOPS", "TFLOPS", "PFLOPS"]);
export const latency = (nanoseconds) => scaled(nanoseconds, 1000, ["ns", "µs", "ms", "s"]);
export const tokenRate = (n) => `${figure(n)} tok/s`;
export const percent = (part) => `${Math.round(100 * part)}%`;
export const count = (n, thing) => `${figure(n)} ${thing}${n === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
// A message may start with a name, whose case must stay.
export const sentence = (text) => (/^(the|an?|no|not|there|this|its?|cannot) /.test(text) ? capital(text) : text);
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
export const shortName = (model) => model.slice(model.lastIndexOf("/") + 1);

export function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${figure(seconds / 3600)} h`;
}

// linkFacts returns a link's speed, and the rest.
export function linkFacts(link) {
  if (link.problem) return ["No link", ""];
  return [bitRate(link.bandwidth), dotted(latency(link.latency_ns), link.transport === "local" ? "local" : link.transport.toUpperCase())];
}
