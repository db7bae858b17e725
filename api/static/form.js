// The form. The JSON text is what gets sent; the fields are a view of it.
import { DISTANCES, chip, isAmong, isFilled, isObject, listOf, show, store } from "./fields.js";
import { ask, element, go, problemOf, prose, sleep } from "./service.js";

const form = document.querySelector("#builder");
const byId = (id) => document.getElementById(id);
const [json, size, send, general, unsent, existing] = ["json", "size", "send", "general", "unsent", "existing"].map(byId);
const fields = [...form.querySelectorAll("[data-path]")];
const fieldAt = (path) => fields.find((field) => field.dataset.path === path);
const domains = JSON.parse(form.dataset.domains);
const ofTraining = JSON.parse(form.dataset.ofTraining);
const OF_DOMAINS = ["held_out", "sources"];
const [TYPING_MS, PATIENCE_MS] = [350, 10_000];

let spec = {};
let key; // one for each text, so that sending it twice makes one experiment
let sizing = null;
let sending = false;
// The fields that were changed while the text had a slip in it. They count once that is mended.
const waiting = new Set();
// What the spec said of training before a stored model was chosen.
const setAside = {};

const post = (query, headers = {}) =>
  ask(`/experiments${query}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", ...headers },
    body: json.value,
  });

function offerDomains() {
  const chosen = Object.keys(domains).filter((name) => isAmong(name, spec.dataset));
  const names = [...new Set(chosen.flatMap((name) => domains[name]))];
  for (const path of OF_DOMAINS) fieldAt(path).querySelector(".chips").replaceChildren(...names.map(chip));
  return names;
}

function showFaults(problem) {
  // A dry run says nothing of whether the spec was sent.
  for (const each of form.querySelectorAll(".fault:not(#unsent)")) each.replaceChildren();
  for (const each of form.querySelectorAll("[aria-invalid]")) each.removeAttribute("aria-invalid");
  if (!problem) return;
  const faults = problem.errors.length ? problem.errors : [{ field: "", message: problem.detail }];
  for (const { field: path, message } of faults) {
    const field = fieldAt(path);
    const line = element("div", {}, path && `${path}: `, ...prose(message));
    general.append(line);
    for (const each of field?.querySelectorAll("input, select") ?? [json]) {
      each.setAttribute("aria-invalid", "true");
    }
    if (!field) continue;
    const sentence = message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
    field.querySelector(".fault").append(element("span", {}, ...prose(sentence), " "));
    field.closest("details").open = true;
    line.replaceChildren(`Check “${field.querySelector("label, legend").textContent}”.`);
  }
}

/** An amount in the largest of these units, with their sizes, of which it has two. */
function rough(amount, units) {
  const [unit, size] = Object.entries(units).findLast(([, size], at) => !at || amount >= 2 * size);
  const format = { style: "unit", unit, unitDisplay: "long", maximumSignificantDigits: 2 };
  return Math.ceil(amount / size).toLocaleString("en", format);
}

function needs(plan) {
  const room = rough(plan.new_bytes, { megabyte: 1e6, gigabyte: 1e9, terabyte: 1e12 });
  const time = rough(plan.device_seconds, { minute: 60, hour: 3600, day: 86400 });
  const device = { measured: "one device", assumed_cpu: "two CPU cores", assumed_gpu: "one GPU" };
  return `Roughly ${room} of storage, and ${time} on ${device[plan.pace]}.`;
}

function showSize(plan) {
  const counts = plan && [plan.total_runs, plan.new_trainings, plan.reused_trainings];
  size.querySelectorAll("dd").forEach((cell, at) => {
    cell.textContent = counts?.[at].toLocaleString("en") ?? "–";
  });
  document.getElementById("needs").textContent = plan ? needs(plan) : "";
  size.setAttribute("aria-busy", "false");
  existing.hidden = !plan?.same_as || Boolean(unsent.textContent);
  existing.querySelector("a").href = `/ui/experiments/${plan?.same_as}`;
}

/** One dry run at a time, until one has answered for the text as it stands. */
async function measure() {
  for (;;) {
    const text = json.value;
    await sleep(TYPING_MS);
    if (text !== json.value) continue;
    const answer = await post("?dry_run=true");
    if (!answer) await sleep(2000);
    if (!answer || text !== json.value) continue;
    showSize(answer.ok ? JSON.parse(answer.text) : null);
    showFaults(answer.ok ? null : problemOf(answer));
    sizing = null;
    return;
  }
}

function changed() {
  key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  size.setAttribute("aria-busy", "true");
  existing.hidden = true;
  sizing ??= measure().then(remember);
}

const remember = () => history.replaceState({ draft: json.value }, "");

/** Whether the text is a spec. If not, the dry run says where it is broken. */
function parseText() {
  try {
    const parsed = JSON.parse(json.value.trim() || "{}");
    if (isObject(parsed)) spec = parsed;
    return isObject(parsed);
  } catch {
    return false;
  }
}

function fromText() {
  if (!parseText()) return;
  for (const field of waiting) fromField(field);
  waiting.clear();
  offerDomains();
  showFields();
}

function showFields() {
  for (const field of fields) {
    show(field, spec);
    field.hidden = Boolean(spec.model) && ofTraining.includes(field.dataset.path.split(".")[0]);
  }
  for (const group of form.querySelectorAll("details.card")) {
    group.hidden = !group.querySelector("[data-path]:not([hidden])");
  }
}

function fromField(field) {
  if (!parseText()) return waiting.add(field);
  store(field, spec);
  if (field === fieldAt("dataset")) keepOwnDomains();
  if (field === fieldAt("model")) switchTraining();
  show(fieldAt(DISTANCES), spec);
  json.value = format(spec);
}

function keepOwnDomains() {
  const offered = offerDomains();
  for (const path of OF_DOMAINS) {
    spec[path] = listOf(spec[path]).filter((name) => isAmong(name, offered));
    show(fieldAt(path), spec);
    store(fieldAt(path), spec);
  }
}

function switchTraining() {
  const [from, to] = spec.model ? [spec, setAside] : [setAside, spec];
  for (const name of ofTraining.filter((each) => each in from)) {
    to[name] = from[name];
    delete from[name];
  }
  showFields();
}

/** Indented, with each list of plain values on one line. A string holds no raw line break. */
const format = (value) =>
  JSON.stringify(value, null, 2).replace(/\[\n((?: +[^\s{[].*\n)+?) *\]/g, (_, lines) =>
    `[${lines.trim().split(/\n +/).join(" ")}]`,
  );

form.addEventListener("input", ({ target }) => {
  if (target === json) fromText();
  else fromField(target.closest("[data-path]"));
  changed();
});

// Only the button sends: Enter in a field would queue a grid whose size has not been seen.
form.addEventListener("submit", (event) => event.preventDefault());
send.addEventListener("click", async () => {
  if (sending || send.getAttribute("aria-disabled") === "true") return;
  sending = true;
  const label = send.textContent;
  send.textContent = "Sending…";
  // A quick click must not outrun the word that this experiment exists.
  const warned = !existing.hidden || Boolean(unsent.textContent);
  if (!warned) await Promise.race([sizing, sleep(PATIENCE_MS)]);
  if (!warned && !existing.hidden) return ([sending, send.textContent] = [false, label]);
  unsent.textContent = "";
  const answer = await post("", { "Idempotency-Key": key });
  if (answer?.ok) return go(`/ui/experiments/${JSON.parse(answer.text).id}`);
  if (answer?.status === 422) {
    showFaults(problemOf(answer));
    form.querySelector("[aria-invalid]")?.focus();
  } else {
    const lost = "No answer came. Send it again: it will not be queued twice.";
    unsent.textContent = answer ? problemOf(answer).detail : lost;
  }
  [sending, send.textContent] = [false, label];
  if (!answer) sizing ??= measure(); // which clears the banner once the service is back
});

/** The fields arrive empty, so whatever they hold was entered while this script was on its way. */
function keepEarlyInput() {
  const filled = fields.filter(isFilled);
  if (json.value !== json.defaultValue && !filled.length) return;
  if (!parseText()) return filled.forEach((field) => waiting.add(field));
  for (const field of filled) store(field, spec);
  json.value = format(spec);
}

addEventListener("pageshow", (event) => event.persisted && location.reload());
if (history.state?.draft === undefined) keepEarlyInput();
else json.value = history.state.draft;
fromText();
changed();
