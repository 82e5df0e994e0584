"use strict";
// All text enters the page as text nodes. Only a page of each list is drawn, so a large cluster stays quick.

const plan = JSON.parse(document.getElementById("data").textContent);
const PARTS = ["used", "planned", "free", "stranded"];
const MOST_CELLS = 16;
const PODS_SHOWN = 3;

const byId = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
const sum = (amounts) => amounts.reduce((total, each) => total + each, 0);
const isGpu = (resource) => resource !== "cpu" && resource !== "memory";
const gpus = (node, part) => sum(node.totals.map(([resource, occupancy]) => (isGpu(resource) ? occupancy[PARTS.indexOf(part)] : 0)));
const hasGpus = (node) => node.totals.some(([resource]) => isGpu(resource));

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function list(className, texts) {
  const element = make("ul", className);
  for (const text of texts) element.append(make("li", "", text));
  return element;
}

function paged(parent, items, size, draw, start = 0) {
  parent.append(...items.slice(start, start + size).map(draw));
  const left = items.length - start - size;
  if (left <= 0) return;
  const more = make("button", "", `Show more (${number(left)} left)`);
  more.onclick = () => {
    more.remove();
    paged(parent, items, size * 2, draw, start + size);
  };
  parent.append(more);
}

function amount(resource, value) {
  if (resource === "cpu") return number(value / 1000);
  return resource === "memory" ? `${number(value / 2 ** 30)}Gi` : number(value);
}

function gauge(resource, occupancy, name) {
  const cells = isGpu(resource) && sum(occupancy) <= MOST_CELLS;
  const drawing = make("div", cells ? "cells" : "bar");
  PARTS.forEach((part, index) => {
    for (let drawn = 0; drawn < (cells ? occupancy[index] : Math.sign(occupancy[index])); drawn++) {
      const piece = drawing.appendChild(make("i", part));
      if (!cells) piece.style.flexGrow = (100 * occupancy[index]) / sum(occupancy);
    }
  });
  drawing.role = "img";
  drawing.title = `${resource}: ${PARTS.map((part, index) => `${amount(resource, occupancy[index])} ${part}`).join(", ")}`;
  const [, , free, stranded] = occupancy;
  const left = stranded && !free ? `${amount(resource, stranded)} stranded` : `${amount(resource, free)}/${amount(resource, sum(occupancy))} free`;
  return make("div", "gauge", make("div", "head", name, make("small", "", left)), drawing);
}

function zoneBox([id, resources]) {
  const kinds = resources.filter(([resource]) => isGpu(resource)).length;
  const name = (resource) => (resource === "cpu" ? "CPU" : kinds > 1 ? resource : "GPU");
  const gauges = resources.map(([resource, occupancy]) => gauge(resource, occupancy, name(resource)));
  return make("div", "zone", make("h4", "", `NUMA ${id}`), ...gauges);
}

function details(node) {
  const element = make("details", "", make("summary", "", "Pods and labels"));
  const lists = { Planned: node.planned, "Running, with GPUs": node.running, Labels: node.labels.map((each) => plan.labels[each]) };
  const fill = () => {
    for (const [title, texts] of Object.entries(lists)) if (texts.length) element.append(make("h4", "", title), list("", texts));
  };
  element.addEventListener("toggle", fill, { once: true });
  return element;
}

function nodeCard(node) {
  const badge = node.state && make("small", "badge", node.state);
  const zones = node.zones.filter(([, resources]) => resources.length);
  const inZones = (name) => sum(zones.flatMap(([, resources]) => resources.map(([each, occupancy]) => (each === name ? sum(occupancy) : 0))));
  const totals = node.totals.filter(([resource, occupancy]) => !isGpu(resource) || inZones(resource) !== sum(occupancy));
  const names = { cpu: zones.length ? "CPU, pinned and shared" : "CPU", memory: "Memory" };
  const hidden = node.planned.length - PODS_SHOWN;
  return make(
    "article",
    node.state === "new" ? "new" : "",
    make("div", "head", make("h3", "", node.name), badge, make("small", "", node.policy)),
    zones.length && make("div", "zones", ...zones.map(zoneBox)),
    ...totals.map(([resource, occupancy]) => gauge(resource, occupancy, isGpu(resource) ? resource : names[resource])),
    node.planned.length && list("pods", [...node.planned.slice(0, PODS_SHOWN), ...(hidden > 0 ? [`and ${number(hidden)} more`] : [])]),
    details(node),
  );
}

function entryCard(entry) {
  const head = entry.title && make("div", "head", make("h3", "", entry.title), make("small", "", entry.aside));
  return make("article", "", head, ...entry.lines.map((line) => make("p", "", line)));
}

function showFigures() {
  const total = (part) => sum(plan.nodes.map((node) => gpus(node, part)));
  const figures = [
    ["Pods placed", plan.placed],
    ["Pods that wait", plan.waiting, "bad"],
    ["Nodes to add", plan.added, "plan"],
    ["Added cost an hour", plan.cost],
  ];
  const tones = { planned: "plan", stranded: "doubt" };
  if (plan.nodes.some(hasGpus)) figures.push(...PARTS.map((part) => [`GPUs ${part}`, total(part), tones[part]]));
  for (const [title, value, tone] of figures) {
    const text = typeof value === "number" ? number(value) : value;
    byId("figures").append(make("div", "", make("dt", "", title), make("dd", value && tone, text)));
  }
}

const FILTERS = {
  All: () => true,
  New: (node) => node.state === "new",
  Planned: (node) => node.planned.length > 0,
  Stranded: (node) => gpus(node, "stranded") > 0,
  "Free GPUs": (node) => gpus(node, "free") > 0,
};
let filter = "All";

function show() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const matches = (item) => words.every((word) => item.text.includes(word));
  byId("sections").replaceChildren();
  for (const { title, tone, entries } of plan.sections) {
    const found = entries.filter(matches);
    if (!found.length) continue;
    const heading = make("h2", "", `${title} `, found.length > 5 && make("span", "", number(found.length)));
    paged(byId("sections").appendChild(make("section", tone, heading)), found, 5, entryCard);
  }
  const nodes = plan.nodes.filter((node) => FILTERS[filter](node) && matches(node));
  const all = number(plan.nodes.length);
  byId("found").textContent = nodes.length < plan.nodes.length ? `${number(nodes.length)} of ${all}` : all;
  byId("cards").replaceChildren(nodes.length ? "" : make("p", "", "No node matches."));
  paged(byId("cards"), nodes, 60, nodeCard);
  for (const button of byId("filters").children) button.ariaPressed = button.textContent === filter;
}

function start() {
  for (const node of plan.nodes) {
    const labels = node.labels.map((each) => plan.labels[each]);
    node.text = [node.name, node.state, node.policy, labels, node.planned, node.running].flat().join(" ").toLowerCase();
    // What the plan changes comes first, and then what deserves a look.
    const traits = [FILTERS.New(node), hasGpus(node), FILTERS.Planned(node), FILTERS.Stranded(node)];
    node.rank = traits.reduce((rank, trait) => 2 * rank + trait, 0);
  }
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  plan.nodes.sort((one, other) => other.rank - one.rank || byName(one.name, other.name));
  for (const entry of plan.sections.flatMap((section) => section.entries)) {
    entry.text = [entry.title, entry.lines, entry.pods].flat().join(" ").toLowerCase();
  }
  for (const name of Object.keys(FILTERS).filter((each) => plan.nodes.some(FILTERS[each]))) {
    byId("filters").appendChild(make("button", "", name)).onclick = () => {
      filter = name;
      show();
    };
  }
  byId("summary").textContent = plan.summary;
  byId("search").oninput = show;
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  };
  showFigures();
  show();
}

start();
