// Zones, links and the floor plan.

import { createZoneButtons } from "./controls.js";
import { SOURCE_STYLES, createHtml, createRow, createSvg, joinDetails, selectElement, setText, updateChildren } from "./dom.js";

const TRACE_POINT_COUNT = 120;
const createMetric = (value, unit) => createHtml("div", { class: "metric" }, value, createHtml("small", {}, unit));

function getZoneStyle(zone) {
  if (!zone.available) return ["No signal", "lost", "red"];
  if (zone.motion === null) return ["Starting", "clock", "muted"];
  if (zone.motion) {
    const [name, ...style] = SOURCE_STYLES[zone.source];
    return [zone.source === "unknown" ? "Something moving" : `${name} moving`, ...style];
  }
  if (zone.occupancy === null) return ["No motion", "clock", "muted"];
  return zone.occupancy ? ["Occupied", "seated", "green"] : ["Quiet", "still", "muted"];
}

// One bar per half second: its height is the motion score, and unavailable time is shaded.
function createTrace(points) {
  const paths = { idle: "", moving: "", unavailable: "" };
  points.forEach((point, index) => {
    const x = TRACE_POINT_COUNT - points.length + index;
    if (point === null) paths.unavailable += `M${x} 0h1v100h-1z`;
    else paths[point[1] ? "moving" : "idle"] += `M${x} 100v-${Math.max(4, 100 * point[0]).toFixed()}h.72V100z`;
  });
  const attributes = { class: "trace", viewBox: `0 0 ${TRACE_POINT_COUNT} 100`, preserveAspectRatio: "none", "aria-hidden": true };
  return createSvg("svg", attributes, ...Object.entries(paths).map(([className, d]) => createSvg("path", { class: className, d })));
}

function createZoneCard(zone) {
  const [text, iconName, tone] = getZoneStyle(zone);
  const speed = zone.motion && zone.speed_mps !== null && createMetric(zone.speed_mps.toFixed(1), "m/s");
  const breathing = zone.breaths_per_min !== null && createMetric(zone.breaths_per_min.toFixed(), "breaths/min");
  const note = joinDetails(
    zone.bypassed && "Bypassed: raises no alarm",
    zone.problem,
    !zone.bypassed && zone.assessment.status === "inseparable" && "Expect false alarms here: see Learning",
  );
  return createHtml(
    "article",
    { class: zone.bypassed ? "card zone bypassed" : "card zone", "data-tone": tone },
    createRow(iconName, [createHtml("h3", {}, zone.name), createHtml("p", { class: "state-text" }, text)], speed || breathing),
    createTrace(zone.trace),
    createHtml("small", { class: "axis" }, createHtml("span", {}, "Motion, last minute"), createHtml("span", {}, "now")),
    createHtml("small", { class: "note" }, note),
    createZoneButtons(zone),
  );
}

function createLinkRow(link) {
  const rssiText = link.rssi_dbm === null ? "" : `${link.rssi_dbm.toFixed()} dBm`;
  const content = [
    createHtml("b", {}, link.name),
    createHtml("small", {}, joinDetails(link.zone !== link.name && link.zone, link.id !== link.name && link.id, link.source)),
    (link.problem || link.limit) && createHtml("small", { class: link.problem ? "note" : "" }, link.problem || link.limit),
  ];
  const trailing = link.up ? createMetric(`${link.rate_hz.toFixed()} Hz`, rssiText) : createHtml("span", { class: "metric state-text" }, "Down");
  const tone = link.up ? (link.problem ? "amber" : "green") : "red";
  return createHtml("li", { "data-tone": tone }, createRow(link.up ? "link" : "lost", content, trailing));
}

function renderPosition(position) {
  selectElement("#position").hidden = !position;
  if (!position) return;
  const { walls, nodes, areas } = position.plan;
  const corners = [...walls.flatMap((wall) => [wall.slice(0, 2), wall.slice(2)]), ...nodes, ...areas.flatMap((area) => area.outline)];
  const getRange = (axis) => [Math.min, Math.max].map((reduce) => reduce(...corners.map((corner) => corner[axis])));
  const [[left, right], [bottom, top]] = [getRange(0), getRange(1)];
  const unit = Math.max(right - left, top - bottom, 1) / 100;
  const formatPoints = (list) => list.map(([x, y]) => `${x},${-y}`).join(" ");
  const createCircle = (className, [x, y], r) => createSvg("circle", { class: className, cx: x, cy: -y, r });
  const point = position.x_m === null ? null : [position.x_m, position.y_m];
  selectElement("#plan").setAttribute("viewBox", [left - 4 * unit, -top - 4 * unit, right - left + 8 * unit, top - bottom + 8 * unit].join(" "));
  updateChildren(selectElement("#plan"), [
    ...areas.map((area) => createSvg("polygon", { class: area.restricted ? "area restricted" : "area", points: formatPoints(area.outline) })),
    ...areas.map(({ name, centre: [x, y] }) =>
      createSvg("text", { transform: `translate(${x} ${-y}) scale(${unit / 4})` }, name)),
    ...walls.map(([x1, y1, x2, y2]) => createSvg("line", { class: "wall", x1, y1: -y1, x2, y2: -y2 })),
    ...nodes.map((node) => createCircle("node", node, 1.2 * unit)),
    ...(point ? [
      createSvg("polyline", { class: "trail", points: formatPoints(position.trail) }),
      createCircle("uncertainty", point, position.uncertainty_m),
      createCircle("person", point, 2.6 * unit),
    ] : []),
  ]);
  const statusText = point && joinDetails(position.zone ? `In ${position.zone}` : "Someone here", `±${position.uncertainty_m.toFixed(1)} m`);
  setText(selectElement("#position-status"), position.available ? statusText || "Nobody here" : "No signal");
  selectElement("#position-status").dataset.tone = !position.available || position.restricted ? "red" : point ? "blue" : "muted";
}

export function renderLiveView(state) {
  updateChildren(selectElement("#zones"), state.zones.map(createZoneCard));
  updateChildren(selectElement("#links"), state.links.map(createLinkRow));
  selectElement("#ignored-transmitters").hidden = !state.strangers.length;
  updateChildren(selectElement("#ignored-transmitters ul"), state.strangers.map(({ id, source }) =>
    createHtml("li", {}, createRow("link", [createHtml("b", {}, id), createHtml("small", {}, source)]))));
  renderPosition(state.position);
}
