// What every page does: signing out, polling, and the buttons that control an experiment.
import { keepLooking, nudge, refresh } from "./live.js";
import { ask, problemOf } from "./service.js";

const dialog = document.querySelector("#confirm");
const failure = document.querySelector("#failure");
let acting = false;

function confirmed({ question, consequence, verb }) {
  dialog.querySelector("h2").textContent = question;
  dialog.querySelector("p").textContent = consequence;
  dialog.querySelector("[value=yes]").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function act(action) {
  if (action.question && !(await confirmed(action))) return;
  const answer = await ask(action.url, { method: action.method });
  failure.hidden = Boolean(answer?.ok);
  if (!answer?.ok) {
    failure.textContent = answer ? problemOf(answer).detail : "That may not have been done. Try again.";
    failure.scrollIntoView({ block: "nearest" });
  } else if (action.then) location.assign(action.then);
  else nudge();
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button[data-url]");
  if (!button || acting || button.getAttribute("aria-disabled") === "true") return;
  acting = true;
  // A copy, since the button may be patched while the question is open.
  await act({ ...button.dataset }).finally(() => (acting = false));
});

const { poll } = document.body.dataset;
if (poll) keepLooking(refresh, Number(poll));
