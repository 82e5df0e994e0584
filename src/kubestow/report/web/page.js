"use strict";
// All text enters the page as text nodes. Only a page of each list is drawn, so a large cluster stays quick.

const data = JSON.parse(document.getElementById("data").textContent);
const PARTS = ["used", "planned", "free", "stranded", "unavailable"];
const MOST_CELLS = 16;
const PODS_SHOWN = 3;
const narrow = matchMedia("(max-width: 1000px)").matches;

const byId = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const sum = (amounts) => amounts.reduce((total, each) => total + each, 0);
const isGpu = (resource) => resource !== "cpu" && resource !== "memory";
const gpus = (node, part) => sum(node.totals.map(([resource, occupancy]) => (isGpu(resource) ? occupancy[PARTS.indexOf(part)] : 0)));
const hasGpus = (node) => node.totals.some(([resource]) => isGpu(resource));

let words = [];
const matches = (text) => words.every((word) => text.toLowerCase().includes(word));
const matchesAny = (text) => words.some((word) => text.toLowerCase().includes(word));

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function list(className, texts, most = Infinity) {
  const element = make("ul", className);
  for (const text of texts.slice(0, most)) element.append(make("li", "", text));
  if (texts.length > most) element.append(make("li", "", `and ${number(texts.length - most)} more`));
  return element;
}

// The button follows the last item, or `after`.
function paged(parent, items, size, draw, after = null, start = 0) {
  const drawn = items.slice(start, start + size).map(draw);
  parent.append(...drawn);
  if (start) {
    drawn[0].tabIndex = -1;
    drawn[0].focus();
  }
  const left = items.length - start - size;
  if (left <= 0) return;
  const more = make("button", "more", `Show more (${number(left)} left)`);
  more.onclick = () => {
    more.remove();
    paged(parent, items, size * 2, draw, after, start + size);
  };
  if (after) after.after(more);
  else parent.append(more);
}

// What the table shows: sections of lines and tables.

function block(each) {
  if (!each.rows) return make("p", each[1], each[0]);
  const body = make("tbody");
  const table = make("div", "scroll", make("table", "", make("thead", "", make("tr", "", ...each.header.map((title) => make("th", "", title)))), body));
  const element = make("div", "", table);
  paged(body, each.rows, 8, (row) => make("tr", "", ...row.map(([text, colour]) => make("td", colour, text))), table);
  return element;
}

function matchingBlocks(section) {
  if (matches(section.title)) return section.blocks;
  const narrowed = section.blocks.map((each) => (each.rows ? { ...each, rows: each.rows.filter((row) => matches(row.map(([text]) => text).join(" "))) } : each));
  return narrowed.filter((each) => (each.rows ? each.rows.length : matches(each[0])));
}

function sectionCard({ title, colour, blocks }) {
  if (!blocks.length) return make("section", colour, make("h2", "", title));
  const element = make("details", "", make("summary", "", make("h2", "", title)));
  element.open = !narrow || words.length > 0;
  paged(element, blocks, 12, block);
  return make("section", colour, element);
}

function showSections() {
  const found = data.sections.map((each) => ({ ...each, blocks: matchingBlocks(each) })).filter((each) => each.blocks.length || matches(each.title));
  const groups = [[found.filter((each) => each.colour === "red"), 3], [found.filter((each) => each.colour !== "red"), narrow ? 6 : 12]];
  byId("sections").replaceChildren();
  for (const [sections, size] of groups) paged(byId("sections").appendChild(make("div")), sections, size, sectionCard);
}

// Nodes.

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
  const [, , free, stranded, unavailable] = occupancy;
  const part = (index) => `${amount(resource, occupancy[index])} ${PARTS[index]}`;
  drawing.role = "img";
  drawing.title = `${resource}: ${[0, 1, 2, 3, ...(unavailable ? [4] : [])].map(part).join(", ")}`;
  const left = free || !(stranded || unavailable) ? `${amount(resource, free)}/${amount(resource, sum(occupancy))} free` : part(stranded ? 3 : 4);
  return make("div", "gauge", make("div", "head", name, make("small", "", left)), drawing);
}

function numaBox([id, resources]) {
  const kinds = resources.filter(([resource]) => isGpu(resource)).length;
  const name = (resource) => (resource === "cpu" ? "CPU" : kinds > 1 ? resource : "GPU");
  const gauges = resources.map(([resource, occupancy]) => gauge(resource, occupancy, name(resource)));
  return make("div", "zone", make("h4", "", `NUMA ${id}`), ...gauges);
}

const listsOf = (node) => ({ Planned: node.planned, Evicted: node.evicted, "Running, with GPUs": node.running, Labels: node.labels });

function details(node) {
  const element = make("details", "", make("summary", "", "Pods and labels"));
  const fill = () => {
    for (const [title, texts] of Object.entries(listsOf(node))) if (texts.length) element.append(make("h4", "", title), list("", texts));
  };
  element.addEventListener("toggle", fill, { once: true });
  return element;
}

function nodeCard(node) {
  const zones = node.zones.filter(([, resources]) => resources.length);
  const inZones = (name) => sum(zones.flatMap(([, resources]) => resources.map(([each, occupancy]) => (each === name ? sum(occupancy) : 0))));
  const totals = node.totals.filter(([resource, occupancy]) => !isGpu(resource) || inZones(resource) !== sum(occupancy));
  const names = { cpu: zones.length ? "CPU, pinned and shared" : "CPU", memory: "Memory" };
  const found = matches(node.name) ? [] : Object.values(listsOf(node)).flat().filter(matchesAny);
  found.sort((one, other) => isSought(other) - isSought(one));
  return make(
    "article",
    node.states.includes("new") ? "new" : node.available ? "" : "down",
    make("div", "head", make("h3", "", node.name), ...node.states.map((each) => make("small", "badge", each)), make("small", "", node.policy)),
    zones.length && make("div", "zones", ...zones.map(numaBox)),
    ...totals.map(([resource, occupancy]) => gauge(resource, occupancy, isGpu(resource) ? resource : names[resource])),
    ...(found.length ? [list("pods found", found, PODS_SHOWN)] : [list("pods", node.planned, PODS_SHOWN), list("pods yellow", node.evicted, PODS_SHOWN)]),
    details(node),
  );
}

// Whether a word of the search is this very label, or this pod's name, with or without its namespace.
function isSought(text) {
  const name = text.toLowerCase().split(" ", 1)[0];
  return words.some((word) => name === word || name.endsWith(`/${word}`));
}

const FILTERS = {
  All: () => true,
  New: (node) => node.states.includes("new"),
  Planned: (node) => node.planned.length > 0,
  Evicted: (node) => node.evicted.length > 0,
  Stranded: (node) => gpus(node, "stranded") > 0,
  "Free GPUs": (node) => gpus(node, "free") > 0,
  Unavailable: (node) => !node.available,
};
let filter = "All";

function showNodes() {
  let nodes = data.nodes.filter((node) => FILTERS[filter](node) && words.every((word) => node.text.includes(word)));
  if (words.length) {
    const closeness = (node) => 2 * isSought(node.name) + Object.values(listsOf(node)).some((texts) => texts.some(isSought));
    nodes = nodes.map((node) => [closeness(node), node]).sort((one, other) => other[0] - one[0]).map(([, node]) => node);
  }
  const all = number(data.nodes.length);
  byId("found").textContent = nodes.length < data.nodes.length ? `${number(nodes.length)} of ${all}` : all;
  byId("cards").replaceChildren(nodes.length ? "" : make("p", "", "No node matches."));
  paged(byId("cards"), nodes, 60, nodeCard);
  for (const button of byId("filters").children) button.ariaPressed = button.textContent === filter;
}

// Racks, or the domains of another level of the network.

function domainsOf(level) {
  const domains = new Map();
  for (const node of data.nodes) {
    const name = new Map(node.domains).get(level);
    if (name === undefined) continue;
    if (!domains.has(name)) domains.set(name, { name, nodes: [], gangs: new Map(), planned: 0 });
    const domain = domains.get(name);
    domain.nodes.push(node);
    for (const [gang, running, planned] of node.gangs) {
      const [before, beforePlanned] = domain.gangs.get(gang) ?? [0, 0];
      domain.gangs.set(gang, [before + running, beforePlanned + planned]);
      domain.planned += planned;
    }
  }
  return [...domains.values()].sort((one, other) => Math.sign(other.planned) - Math.sign(one.planned) || byName(one.name, other.name));
}

function domainCard({ name, nodes, gangs }) {
  const counts = ([running, planned]) => [running && `${number(running)} running`, planned && `${number(planned)} planned`].filter(Boolean).join(", ");
  return make(
    "article",
    "",
    make("div", "head", make("h3", "", name), make("small", "", `${number(nodes.length)} ${nodes.length > 1 ? "nodes" : "node"}`)),
    nodes.some(hasGpus) && gauge("GPUs", PARTS.map((part) => sum(nodes.map((node) => gpus(node, part)))), "GPUs"),
    list("pods", [...gangs].sort((one, other) => other[1][1] - one[1][1]).map(([gang, pods]) => `${gang}: ${counts(pods)}`), 8),
  );
}

let domains = [];

function showDomains() {
  const found = domains.filter((each) => matches([each.name, ...each.gangs.keys()].join(" ")));
  byId("topology").hidden = !found.length;
  byId("domains").replaceChildren();
  paged(byId("domains"), found, narrow ? 3 : 9, domainCard);
}

function chooseLevel() {
  domains = domainsOf(data.levels[byId("level").selectedIndex]);
  showDomains();
}

function showFigures() {
  const colours = { planned: "cyan", stranded: "yellow", unavailable: "red" };
  for (const part of data.nodes.some(hasGpus) ? PARTS : []) {
    const total = sum(data.nodes.map((node) => gpus(node, part)));
    if (total || !["planned", "unavailable"].includes(part)) data.figures.push([`GPUs ${part}`, [number(total), total && colours[part]]]);
  }
  for (const [title, [text, colour]] of data.figures) byId("figures").append(make("div", "", make("dt", "", title), make("dd", colour, text)));
}

function start() {
  for (const node of data.nodes) {
    node.labels = node.labels.map((each) => data.labels[each]);
    node.text = [node.name, node.states, node.policy, ...Object.values(listsOf(node))].flat().join(" ").toLowerCase();
    // What changes comes first, and then what deserves a look.
    const traits = [FILTERS.New(node), FILTERS.Evicted(node), hasGpus(node), FILTERS.Planned(node), FILTERS.Stranded(node)];
    node.rank = traits.reduce((rank, trait) => 2 * rank + trait, 0);
  }
  data.nodes.sort((one, other) => other.rank - one.rank || byName(one.name, other.name));
  for (const name of Object.keys(FILTERS).filter((each) => data.nodes.some(FILTERS[each]))) {
    byId("filters").appendChild(make("button", "", name)).onclick = () => {
      filter = name;
      showNodes();
    };
  }
  document.title = document.querySelector("h1").textContent = `kubestow ${data.command}`;
  byId("verdict").textContent = data.succeeded ? "passed" : "failed";
  byId("verdict").classList.add(data.succeeded ? "green" : "red");
  byId("summary").textContent = data.summary.join(" ");
  byId("when").textContent = data.today ? ", as full as they are today:" : "";
  byId("cluster").hidden = !data.nodes.length;
  byId("level").append(...data.levels.map((key) => make("option", "", key)));
  byId("level").onchange = chooseLevel;
  byId("search").oninput = () => {
    words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    showSections();
    showDomains();
    showNodes();
  };
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.target === byId("search")) return;
    event.preventDefault();
    byId("search").focus();
  };
  showFigures();
  showSections();
  chooseLevel();
  showNodes();
}

start();
