// Each zone's assessment, and what its links have learned.

import { createLinkButton } from "./controls.js";
import { createHtml, createRow, formatCount, formatDuration, joinDetails, selectElement, updateChildren } from "./dom.js";

const ASSESSMENT_STYLES = {
  insufficient_data: ["Not enough data yet", "clock", "muted"],
  uncertain: ["Not proven reliable", "info", "amber"],
  reliable: ["Tells people from other movers", "shield", "green"],
  inseparable: ["Cannot always tell people from other movers", "warn", "amber"],
};

// Bounds are rounded outwards and values pessimistically, so that the page never overstates a result.
const formatPercent = (fraction, round) => `${round(Number((100 * fraction).toFixed(6)))}%`;

function formatRate(perWeek, round) {
  const scale = perWeek < 10 ? 10 : 1;
  return (round(Number((scale * perWeek).toFixed(6))) / scale).toLocaleString();
}

function createEstimate(label, estimate, formatValue, roundValue) {
  return createHtml(
    "div",
    {},
    createHtml("small", {}, label),
    createHtml("b", { class: estimate ? "figure" : "" }, estimate ? formatValue(estimate.value, roundValue) : "Not enough data"),
    estimate && createHtml("small", {}, `likely ${formatValue(estimate.low, Math.floor)}–${formatValue(estimate.high, Math.ceil)}`),
  );
}

const createTopic = (title, text, detail, ...buttons) =>
  createHtml(
    "div",
    { class: "topic" },
    createHtml("div", { class: "row" }, createHtml("b", { class: "grow" }, title), ...buttons),
    createHtml("p", {}, text),
    detail && createHtml("small", {}, detail),
  );

function createLinkSection(link) {
  const { baseline, learning } = link;
  const quietText = `${formatDuration(baseline.quiet_s)} of quiet`;
  const baselineText = baseline.learned
    ? `Learned from ${quietText}.`
    : `Still learning${baseline.quiet_s ? `: ${quietText} so far` : ""}. Standard settings apply until then.`;
  const hasSamples = learning.person_samples + learning.other_samples > 0;
  const adoptedDay = learning.adopted_at && new Date(learning.adopted_at * 1000).toLocaleDateString([], { day: "numeric", month: "long" });
  const moverDetail = joinDetails(
    hasSamples && `${formatCount(learning.person_samples, "sample")} of people and ${learning.other_samples.toLocaleString()} of other movers, over ${formatCount(learning.days, "day")}`,
    learning.model_version > 0 && adoptedDay && `in use since ${adoptedDay}`,
  );
  return createHtml(
    "section",
    { "aria-label": `Link ${link.name}` },
    createHtml("h4", {}, `Link ${link.name}`),
    createTopic("Quiet room", baselineText, null, createLinkButton(link, "reset_baseline")),
    createTopic(
      "Movers",
      learning.summary,
      moverDetail,
      learning.model_version > 0 && createLinkButton(link, "roll_back_model"),
      (hasSamples || learning.model_version > 0) && createLinkButton(link, "reset_learning"),
    ),
  );
}

function createZoneCard(zone, links) {
  const { status, false_alarms_per_week: falseAlarms, people_found: peopleFound, advice } = zone.assessment;
  const [text, iconName, tone] = ASSESSMENT_STYLES[status];
  return createHtml(
    "article",
    { class: "card", "data-tone": tone },
    createRow(iconName, [createHtml("h3", {}, zone.name), createHtml("p", { class: "state-text" }, text)]),
    (falseAlarms || peopleFound) && createHtml(
      "div",
      { class: "estimates" },
      createEstimate("False alarms a week", falseAlarms, formatRate, Math.ceil),
      createEstimate("People found", peopleFound, formatPercent, Math.floor),
    ),
    advice && createHtml("p", { class: "advice" }, advice),
    createHtml("div", { class: "link-sections" }, ...links.map(createLinkSection)),
  );
}

export function renderLearning(state) {
  const selectLinks = (zone) => state.links.filter((link) => link.zone === zone.name);
  updateChildren(selectElement("#learning"), state.zones.map((zone) => createZoneCard(zone, selectLinks(zone))));
}
