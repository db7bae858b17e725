// Inlined in the sign-in page, which can fetch no file.
const form = document.querySelector("form");
const fault = document.querySelector("#fault");

async function refusal(token) {
  const wrong = "This token is wrong, or has been revoked.";
  if (!/^[!-~]+$/.test(token)) return wrong; // a header could not carry it
  const headers = { Authorization: `Bearer ${token}` };
  const answer = await fetch("/ui/session", { method: "POST", headers });
  if (!answer.ok) return answer.status === 401 ? wrong : (await answer.json()).detail;
  const kept = await fetch("/ui/session");
  return kept.ok ? null : "The token is right, but this browser keeps no cookie. Allow cookies here.";
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const field = form.querySelector("#token");
  const cause = await refusal(field.value.trim()).catch(() => "The service does not answer. Try again.");
  if (!cause) return location.reload();
  fault.textContent = cause;
  field.setAttribute("aria-invalid", "true");
  field.select();
});

// A link on another site came without the cookie, but a request of our own carries it.
if ("linked" in form.dataset) {
  fetch("/ui/session").then((answer) => answer.ok && location.replace(location.href.split("#")[0]));
}
