// Draws the data that failure.py wrote. The program's text enters the page only as text nodes, never as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const stops = data.runs[data.lead].stops;
const TONES = { fixed: "good", passed: "good", same: "dim", changed: "warn", inconclusive: "warn" };
const byId = (id) => document.getElementById(id);
let position = data.focus;
let level = 0; // The selected frame, counted from the innermost.

function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  element.className = classes;
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

function button(classes, action, ...children) {
  const element = make("button", classes, ...children);
  element.addEventListener("click", action);
  return element;
}

function sourceLines(run, frame) {
  const lines = [];
  let previous = 0;
  for (const [key, pieces] of Object.entries(run.files[frame.file])) {
    const number = Number(key);
    if (number > previous + 1) lines.push(make("div", "dim", make("span", "gutter", "⋮")));
    const text = pieces.map(([piece, role]) => make("span", role, piece));
    lines.push(make("div", number === frame.line ? "current" : "", make("span", "gutter", key), ...text));
    previous = number;
  }
  return lines.length ? lines : [make("div", "dim", " The recording has no source for this file.")];
}

// A value is marked if the same call had another at its previous stop.
function variableRows(run, frame) {
  let before = null;
  for (let index = position - 1; index >= 0 && !before; index--) {
    before = run.stops[index].frames.map((id) => run.frames[id]).find((other) => other.call === frame.call && other !== frame);
  }
  const rows = frame.variables.flatMap((id) => {
    const [name, value] = run.variables[id];
    return [make("dt", "", name), make("dd", before && !before.variables.includes(id) ? "changed" : "", value)];
  });
  return frame.more ? [...rows, make("dt", "dim", "…"), make("dd", "dim", `${frame.more} more`)] : rows;
}

function stackRows(stop, frames, selected) {
  const rows = frames.map((frame, index) => {
    const row = button("", () => go(position, index), frame.function, make("span", "dim", ` ${frame.file}:${frame.line}`));
    row.setAttribute("aria-current", frame === selected);
    return row;
  });
  const more = stop.depth - frames.length;
  return more ? [...rows, make("p", "dim", `${more} more`)] : rows;
}

function remark(stop) {
  if (stop.raised && !level) return make("p", "bad", `Raised ${stop.raised}`);
  if (stop.approximate) return make("p", "warn", `Approximate: ${stop.approximate}.`);
  return make("p", "dim", stop.skips ? "The lines that ran just before this one are left out." : "");
}

function drawRun(run) {
  const stop = run.stops[position];
  const frames = stop.frames.map((id) => run.frames[id]).reverse();
  const frame = frames[Math.min(level, frames.length - 1)];
  const source = make("pre", "source", ...sourceLines(run, frame));
  const variables = variableRows(run, frame);
  const state = make("div", "state",
    make("h3", "", "Variables"), make("dl", "variables", ...variables), !variables.length && make("p", "dim", "None."),
    make("h3", "", "Stack, innermost first"), make("div", "stack", ...stackRows(stop, frames, frame)));
  source.tabIndex = state.tabIndex = 0;
  const name = run.name && make("span", "badge dim", run.name);
  const place = make("code", "dim", ` ${frame.file}:${frame.line} · step ${stop.step} · --at ${stop.at}`);
  return make("section", "run", make("h2", "", name, name && " ", frame.function, place), remark(stop), source, state);
}

function go(to, frame = 0) {
  position = Math.max(0, Math.min(to, stops.length - 1));
  level = Math.max(0, Math.min(frame, stops[position].frames.length - 1));
  const inStack = document.activeElement.closest(".stack");
  byId("runs").replaceChildren(...data.runs.map(drawRun));
  if (inStack) document.querySelector(".stack [aria-current=true]").focus({ preventScroll: true });
  for (const line of document.querySelectorAll(".source .current")) {
    line.parentElement.scrollTop = line.offsetTop - line.parentElement.clientHeight * 0.6;
  }
  for (const row of document.querySelectorAll("[data-stop]")) {
    row.setAttribute("aria-current", Number(row.dataset.stop) === position);
  }
  byId("slider").value = position;
  byId("position").textContent = `${position + 1} of ${stops.length}`;
}

function stepOver(direction) {
  let to = position + direction;
  while (stops[to] && stops[to].depth > stops[position].depth) to += direction;
  go(to);
}

function listRow(row) {
  const tone = row.tone || "";
  if (row.text === undefined) return make("pre", `plain ${tone}`, row.code || " ");
  const parts = [
    make("code", "dim", row.place), row.badge && make("span", `badge ${tone || "dim"}`, row.badge),
    row.code && make("code", "", row.code), row.text && make("span", `said ${tone || "dim"}`, row.text),
  ];
  const jump = () => { go(row.stop); byId("runs").scrollIntoView({ block: "nearest" }); };
  const element = make("div", "", row.stop === undefined ? make("div", "row", ...parts) : button("row", jump, ...parts));
  if (row.stop !== undefined) element.dataset.stop = row.stop;
  if (row.details) {
    const fields = row.details.flatMap(([name, text]) => [make("dt", "", name), make("dd", "", text)]);
    element.append(make("details", "", make("summary", "", "Details"), make("dl", "variables", ...fields)));
  }
  return element;
}

function diagnosisPart([kind, text]) {
  const tones = { confirmed: "good", refuted: "bad", untested: "warn", item: "", text: "", detail: "dim" };
  return kind === "heading" ? make("h3", "", text) : kind in tones ? make("p", tones[kind], text) : make("pre", "", text);
}

function list(title, rows) {
  const body = make("div", "rows", ...rows);
  body.tabIndex = 0;
  return make("section", "", make("h2", "", title), body);
}

const KEYS = {
  ArrowLeft: (shift) => (shift ? stepOver(-1) : go(position - 1)),
  ArrowRight: (shift) => (shift ? stepOver(1) : go(position + 1)),
  u: () => go(position, level + 1),
  d: () => go(position, level - 1),
  f: () => go(data.focus),
};
document.addEventListener("keydown", (event) => {
  if (!Object.hasOwn(KEYS, event.key) || event.ctrlKey || event.altKey || event.metaKey) return;
  event.preventDefault();
  KEYS[event.key](event.shiftKey);
});
byId("back").addEventListener("click", () => go(position - 1));
byId("forward").addEventListener("click", () => go(position + 1));
byId("opening").addEventListener("click", () => go(data.focus));
byId("slider").addEventListener("input", (event) => go(Number(event.target.value)));

byId("title").append(make("span", `badge ${data.doubts.length ? "warn" : TONES[data.outcome] || "bad"}`, data.outcome), data.title);
byId("subtitle").textContent = data.subtitle;
byId("doubts").append(...data.doubts.map((doubt) => make("p", "warn", doubt)));
byId("slider").max = stops.length - 1;
if (stops[data.focus].raised) byId("opening").textContent = "Failure";
byId("runs").classList.toggle("two", data.runs.length === 2);
if (data.diagnosis.length) byId("lists").append(make("section", "", make("h2", "", "Diagnosis"), ...data.diagnosis.map(diagnosisPart)));
byId("lists").append(...data.sections.map(([title, rows]) => list(title, rows.map(listRow))));
byId("notices").append(...data.notices.map((notice) => make("p", "", notice)));
byId("command").textContent = data.command;
go(position);
