// Inlined in the sign-in page. A browser that has signed in comes here too, whenever it asks for
// an address by itself, and so without the session's key. It then signs the address and goes on.
const form = document.querySelector("form");
const fault = document.querySelector("#fault");
const field = form.querySelector("#token");

/** Whether the session holds. A reload keeps this entry of the history, and a draft in it. */
async function proceed() {
  const url = new URL(location.href);
  url.search = url.search.replace(/[?&]signature=[\w.]+$/, "");
  const query = new URLSearchParams({ address: url.pathname + url.search });
  const headers = { "X-Session-Key": localStorage.getItem("session-key") };
  const answer = await fetch(`/ui/session/signature?${query}`, { method: "POST", headers });
  if (answer.status === 401) return false;
  if (answer.ok) url.search += `${url.search && "&"}signature=${(await answer.json()).signature}`;
  else if (answer.status !== 409) throw new Error(answer.statusText); // 409: it needs no token
  // A link on another site is followed without the cookie, and some browsers reload it so too.
  if (answer.ok && "cookieless" in form.dataset) location.replace(url);
  else {
    history.replaceState(history.state, "", url);
    location.reload();
  }
  return true;
}

async function refusal(token) {
  const wrong = "This token is wrong, or has been revoked.";
  if (!/^[!-~]+$/.test(token)) return wrong; // a header could not carry it
  const headers = { Authorization: `Bearer ${token}` };
  const answer = await fetch("/ui/session", { method: "POST", headers });
  if (!answer.ok) return answer.status === 401 ? wrong : (await answer.json()).detail;
  const { key } = await answer.json();
  const unkept = "The token is right, but this browser keeps no cookie. Allow cookies here.";
  try {
    localStorage.setItem("session-key", key);
  } catch {
    return unkept;
  }
  return (await proceed()) ? null : unkept;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const cause = await refusal(field.value.trim()).catch(() => "The service does not answer. Try again.");
  if (!cause) return;
  fault.textContent = cause;
  field.setAttribute("aria-invalid", "true");
  field.select();
});

// Not after a fresh signature was refused, or it would go round for ever.
if (!("refused" in form.dataset) && localStorage.getItem("session-key")) {
  form.style.display = "none";
  proceed().catch(() => false).then((holds) => {
    if (holds) return;
    form.style.display = "";
    field.focus();
  });
}
