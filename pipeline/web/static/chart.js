// Renders horizontal bar charts.
import { h } from "./dom.js";

/** Returns a chart. Each bar has a `label`, the `live` and `cold` amounts, and a formatted `value`. */
export function renderChart(bars) {
  const maxTotal = bars.reduce((maxTotal, { live = 0, cold = 0 }) => Math.max(maxTotal, live + cold), 1);
  const createSegment = (tier, amount = 0) => {
    const element = h(`span.${tier}`);
    element.style.width = `${(100 * amount) / maxTotal}%`;
    return element;
  };
  return h(
    "div.chart",
    {},
    bars.map(({ label, title = "", live, cold, value }) => [
      h("span.label", { title }, label),
      h("span.track", {}, createSegment("cold", cold), createSegment("live", live)),
      h("span.value", {}, value),
    ]),
  );
}
