// Requests to the API, and the banner that says when it is away.
const banner = document.querySelector("#outage");
const TIMEOUT_MS = 120_000;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Children that are strings stay text. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The API's messages put commands between backticks. */
export const prose = (text) =>
  text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));

export function showOutage(cause) {
  const text = cause && `${cause} What you see may be out of date. Trying again…`;
  if (banner.textContent === text) return;
  banner.replaceChildren(text && element("p", { className: "note failed" }, text));
}

/** The answer's status and text, or null while the service is away. */
export async function ask(url, options = {}) {
  let answer;
  try {
    const begun = await fetch(url, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    answer = { ok: begun.ok, status: begun.status, text: await begun.text() };
  } catch {
    showOutage("The service does not answer.");
    return null;
  }
  if (answer.status === 401) {
    location.reload(); // into the sign-in page
    return null;
  }
  const away = [502, 503, 504].includes(answer.status);
  showOutage(away ? "The service cannot reach its database or its files." : "");
  return away ? null : answer;
}

/** A refusal's problem document, even if a proxy wrote something else. */
export function problemOf(answer) {
  const unexplained = { detail: `The request failed with status ${answer.status}.`, errors: [] };
  try {
    return { ...unexplained, ...JSON.parse(answer.text) };
  } catch {
    return unexplained;
  }
}
