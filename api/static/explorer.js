// Applies a filter as soon as it is ticked. The address is the only state.
import { refresh } from "./live.js";
import { sleep } from "./service.js";

const form = document.querySelector("#filters");
let showing = 0;

async function show() {
  const number = ++showing;
  while (number === showing && !(await refresh())) await sleep(2000);
}

form?.addEventListener("change", () => {
  const query = new URLSearchParams(new FormData(form)).toString();
  history.pushState(null, "", location.pathname + (query && `?${query}`));
  show();
});
addEventListener("popstate", show);

// On a phone the filters would push the results out of sight.
if (form && matchMedia("(max-width: 60rem)").matches) form.closest("details").open = false;
