// Follows an experiment's events. Its tables are fetched again only when a run has ended.
import { keepLooking, nudge, refresh } from "./live.js";
import { follow } from "./service.js";

const standing = () => document.querySelector("#standing").dataset;
const { id } = standing();
const listsRuns = Boolean(document.querySelector("#runs"));
let drawnFor = standing().ended;
let restUntil = 0;
let stream = null;

// A browser has six connections to a host, so a tab out of view gives its own back.
function listen() {
  const wanted = "going" in standing() && !document.hidden;
  if (!wanted) stream?.abort();
  else if (!stream || stream.signal.aborted) stream = follow(`/experiments/${id}/events`, nudge);
}

async function look() {
  if (!(await refresh(`/ui/experiments/${id}/standing`))) return;
  const { ended, going } = standing();
  const stale = ended !== drawnFor || (listsRuns && going !== undefined);
  listen();
  const start = performance.now();
  if (!stale || start < restUntil || !(await refresh())) return;
  drawnFor = standing().ended;
  // A large grid's tables take seconds to build, and its runs end all the time.
  restUntil = start + 5 * (performance.now() - start);
}

document.addEventListener("visibilitychange", listen);
listen();
keepLooking(look, 3);
