// Sends each form to the server, which replies with a whole screen, and keeps what the user was doing across that.
"use strict";

document.documentElement.lang = "en";

const DRAFTS = "truthbed-drafts";
const drafts = JSON.parse(sessionStorage.getItem(DRAFTS) || "{}");
const byId = (id) => document.getElementById(id);
const screenName = () => document.querySelector("main")?.dataset.screen;
const draftKey = (element) => `${screenName()} ${element.id}`;
let shown = { screen: null, focus: null, caret: null };
let plotlyLoaded = null;

function remember(element, value) {
  drafts[draftKey(element)] = value;
  sessionStorage.setItem(DRAFTS, JSON.stringify(drafts));
}

// What was sent is now the server's to show, unless it has been typed over since.
function forgetDrafts(sent) {
  for (const [key, value] of Object.entries(sent)) if (drafts[key] === value) delete drafts[key];
  sessionStorage.setItem(DRAFTS, JSON.stringify(drafts));
}

const awaitingReply = new Map();

function send(form, more = {}) {
  const typed = Object.fromEntries([...new FormData(form)].filter(([, value]) => typeof value === "string"));
  awaitingReply.set(form.id, Object.fromEntries([...form.elements].map((each) => [draftKey(each), each.value])));
  const { action, work } = form.dataset;
  Shiny.setInputValue("action", { action, work, form: form.id, typed: { ...typed, ...more } }, { priority: "event" });
}

// A what-if or a goal that is typed in but not yet added is meant to be part of the run. So is a field that was
// drawn afresh while it was being typed in, which then reports no change when it is left.
let runOnceAdded = null;

function addThenRun() {
  const isTyped = (input) => input.checkVisibility() && input.value !== input.defaultValue;
  const forms = [...document.querySelectorAll("form[data-autosave], form.adds")];
  runOnceAdded = forms.find((form) => [...form.querySelectorAll("input")].some(isTyped))?.id;
  send(byId(runOnceAdded ?? "run"));
}

function put(file, report) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("PUT", `upload?name=${encodeURIComponent(file.name)}`);
    request.upload.onprogress = (event) => report(event.loaded / event.total);
    request.onload = () => (request.status === 200 ? resolve : reject)(request.responseText);
    request.onerror = () => reject("The file could not be sent. Close it in any other program, and try again.");
    request.send(file);
  });
}

async function upload(form, files) {
  const toast = byId("uploading");
  const [text, bar] = toast.children;
  const limit = Number(toast.dataset.limit);
  const tickets = [];
  toast.hidden = bar.hidden = false;
  try {
    for (const file of files) {
      text.textContent = `Taking in ${file.name}…`;
      if (file.size > limit) throw `The limit is ${limit / 1024 ** 3} GB. Save it as Parquet or .csv.gz, or with fewer columns.`;
      tickets.push(await put(file, (share) => (bar.value = share)));
    }
    if (tickets.length) send(form, { uploads: tickets.join(" ") });
    toast.hidden = true;
  } catch (reason) {
    text.textContent = `${files[tickets.length].name}: ${reason}`;
    bar.hidden = true;
    for (const type of ["pointerdown", "keydown"]) {
      addEventListener(type, () => (toast.hidden ||= bar.hidden), { once: true });
    }
  }
}

function loadPlotly() {
  plotlyLoaded ??= new Promise((resolve) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "plotly.js", onload: resolve }));
  });
  return plotlyLoaded;
}

const chartsInView = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      chartsInView.unobserve(target);
      const { data, layout } = JSON.parse(target.dataset.figure);
      loadPlotly().then(() => Plotly.newPlot(target, data, layout, { displayModeBar: false, responsive: true }));
    }
  },
  { rootMargin: "400px" },
);

function showChosenTab() {
  const chosen = document.querySelector("[name=tab]:checked")?.value;
  for (const tab of document.querySelectorAll(".tab")) tab.classList.toggle("shown", tab.id === chosen);
}

function listSections() {
  const sections = [...document.querySelectorAll(".report > section")];
  if (sections.length < 3) return;
  const list = Object.assign(document.createElement("nav"), { className: "contents", ariaLabel: "On this page" });
  for (const [number, section] of sections.entries()) {
    section.id ||= `section-${number}`;
    const textContent = section.querySelector("h2").textContent;
    list.append(Object.assign(document.createElement("a"), { href: `#${section.id}`, textContent }));
  }
  document.querySelector(".report > header").after(list);
}

function restore() {
  listSections();
  for (const element of document.querySelectorAll("main [id]")) {
    const draft = drafts[draftKey(element)];
    if (draft === undefined) continue;
    if (element.matches("details")) element.open ||= draft;
    else element.value = draft;
  }
  const tab = byId(drafts[`${screenName()} tab`]);
  if (tab) tab.checked = true;
  showChosenTab();
  document.querySelectorAll(".chart").forEach((chart) => chartsInView.observe(chart));
  const fault = document.querySelector("[aria-invalid], .error, .question");
  for (let panel = fault?.closest("details"); panel; panel = panel.parentElement.closest("details")) panel.open = true;
  if (shown.screen !== screenName()) {
    scrollTo(0, 0);
    document.querySelector("h1")?.focus();
    document.title = `${document.querySelector("h1")?.textContent ?? ""} – Truthbed`;
  } else {
    // What had the focus may be gone, and the keyboard would then start again from the top of the page.
    const same = shown.focus && document.querySelector(shown.focus);
    (same || document.querySelector("h1"))?.focus({ preventScroll: true });
    if (same && shown.caret) same.setSelectionRange(...shown.caret);
  }
  if (shown.failed) {
    fault?.scrollIntoView({ block: "nearest" });
    // A field that saves itself is left as the user moves on, and must not pull them back.
    if (!fault?.closest("[data-autosave]")) fault?.focus();
  }
  shown = { screen: screenName() };
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const question = event.submitter?.dataset.confirm;
  if (event.target.id === "run") addThenRun();
  else if (!question || confirm(question)) send(event.target);
});

document.addEventListener("input", ({ target }) => {
  if (target.name === "tab") {
    remember({ id: "tab" }, target.id);
    showChosenTab();
  } else if (target.id && !target.matches("[type=file], [type=checkbox]")) {
    remember(target, target.value);
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.type === "file") upload(target.form, [...target.files]).then(() => (target.value = ""));
  else if (target.isConnected && target.form?.matches("[data-autosave]")) send(target.form);
});

document.addEventListener("toggle", ({ target }) => target.id && remember(target, target.open), true);

// A report's own links lead within the page, and must not change the screen.
document.addEventListener("click", (event) => {
  const place = event.target.closest(".report a[href^='#']")?.getAttribute("href").slice(1);
  if (!place) return;
  event.preventDefault();
  byId(place)?.setAttribute("tabindex", "-1");
  byId(place)?.focus({ preventScroll: true });
  byId(place)?.scrollIntoView();
});

for (const type of ["click", "keydown"]) {
  document.addEventListener(type, ({ target, key }) => {
    const menu = document.querySelector(".menu[open]");
    if (menu && (type === "click" ? !menu.contains(target) : key === "Escape")) menu.open = false;
  });
}

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    const zone = event.target.closest?.(".drop") ?? document.querySelector(".drop.primary");
    zone?.classList.toggle("over", type === "dragover");
    if (zone && type === "drop") upload(zone, [...event.dataTransfer.files]);
  });
}

// A screen that arrived between the press and the release of a button would swallow the click.
let pressed = false;
let heldBack = null;
document.addEventListener("pointerdown", () => (pressed = true));
for (const type of ["pointerup", "pointercancel"]) {
  document.addEventListener(type, () => setTimeout(() => ((pressed = false), heldBack && show(heldBack))));
}

function show(html) {
  heldBack = pressed ? html : null;
  if (pressed) return;
  // A panel's own toggle event may not have come yet.
  document.querySelectorAll("main details[id]").forEach((panel) => remember(panel, panel.open));
  const active = document.activeElement;
  const attribute = ["id", "href"].find((name) => active?.hasAttribute(name));
  shown.focus = attribute && `[${attribute}="${CSS.escape(active.getAttribute(attribute))}"]`;
  shown.caret = active?.type === "text" ? [active.selectionStart, active.selectionEnd] : null;
  document.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
  byId("screen").innerHTML = html;
  restore();
  // Parsing the library holds up the page for a moment, which is best spent while the user waits anyway.
  if (document.querySelector(".running")) loadPlotly();
}

Shiny.addCustomMessageHandler("screen", ({ html }) => show(html));

Shiny.addCustomMessageHandler("acted", ({ form, failed, address }) => {
  shown.failed = failed;
  if (!failed) forgetDrafts(awaitingReply.get(form) ?? {});
  if (address) location.hash = address;
  if (form !== runOnceAdded) return;
  runOnceAdded = null;
  if (failed) return;
  byId(form)?.reset();
  if (byId("run")) addThenRun();
});

Shiny.addCustomMessageHandler("progress", ({ part, done, total }) => {
  if (!byId("progress-bar")) return;
  byId("progress-part").textContent = total ? `${part}: ${done.toLocaleString()} of ${total.toLocaleString()}` : part;
  if (total) Object.assign(byId("progress-bar"), { max: total, value: done });
  else byId("progress-bar").removeAttribute("value");
});

const sendAddress = () => Shiny.setInputValue("address", location.hash || "#/");
addEventListener("hashchange", sendAddress);
$(document).on("shiny:connected", sendAddress);
$(document).on("shiny:disconnected", () => (byId("stopped").hidden = false));
