// Applies a filter as soon as it is ticked. The address is the only state.
import { refresh } from "./live.js";
import { sleep } from "./service.js";

const form = document.querySelector("#filters");
let showing = 0;

async function show() {
  const number = ++showing;
  while (number === showing && !(await refresh())) await sleep(2000);
}

function apply() {
  const query = new URLSearchParams(new FormData(form)).toString();
  history.pushState(null, "", location.pathname + (query && `?${query}`));
  show();
}

form?.addEventListener("change", apply);
addEventListener("popstate", show);

// A box may have been ticked while this script was on its way.
if (form && [...form.elements].some((box) => box.checked !== box.defaultChecked)) apply();

// On a phone the filters would push the results out of sight.
if (form && matchMedia("(max-width: 60rem)").matches) form.closest("details").open = false;
