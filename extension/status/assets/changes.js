// The buttons that change things. Each calls the route that curl would, and says what came of it.
const result = document.getElementById("result");
// A button whose change is made, or under way, does nothing at a second click.
const used = new WeakSet();
let fading;

function say(level, text) {
  clearTimeout(fading);
  result.className = `note ${level}`;
  result.textContent = text;
  result.hidden = false;
  // The next refresh may take the button away, and the keyboard's place with it.
  result.focus();
  // Good news soon stops being true: a rule ends.
  if (level === "good") fading = setTimeout(() => (result.hidden = true), 15000);
}

// change reports whether all went well.
async function change(method, path, body, describe) {
  say("", "Asking the fleet…");
  try {
    const response = await fetch(path, { method, body, headers: { "Content-Type": "application/json" } });
    if (!response.ok) return say("bad", await response.text());
    const answer = await response.json();
    const caveats = Object.entries({
      "Did not answer": answer.no_answer,
      "Keep no dropped spans": answer.without_recall,
      "Not reached yet": answer.not_reached,
    }).filter(([, nodes]) => nodes?.length).map(([what, nodes]) => `${what}: ${nodes.join(", ")}.`);
    say(caveats.length ? "warn" : "good", [describe(answer), ...caveats].join(" "));
    return !caveats.length;
  } catch {
    say("bad", "The collector does not answer, so the change may or may not have been made.");
  }
}

function describeRecall({ traces }) {
  const [spans, earlier] = ["spans", "already_recalled"].map((key) => traces.reduce((sum, trace) => sum + trace[key], 0));
  const found = spans ? `Spans on their way to the backend: ${spans}.` : "No further spans were found.";
  return earlier ? `${found} Recalled before: ${earlier}.` : found;
}

// The policy goes as it was typed, so that the server says what is wrong with it, and no large number is rounded.
function addRule(name, length, policy, keeps) {
  const body = `{"name": ${JSON.stringify(name)}, "for": ${JSON.stringify(length)}, "policy": ${policy}}`;
  return change("POST", "rules", body, () => `Rule ${name} holds for ${length}. It keeps ${keeps}.`);
}

document.addEventListener("click", async ({ target }) => {
  const { recall, end, keep, name } = target.dataset;
  if (!(recall || end || keep) || used.has(target)) return;
  used.add(target);
  let done;
  if (recall) done = await change("POST", "recall", JSON.stringify({ trace_ids: recall.split(" ") }), describeRecall);
  if (end) done = await change("DELETE", `rules/${encodeURIComponent(end)}`, null, () => `Rule ${end} has ended.`);
  if (keep) done = await addRule(name, "1h", keep, "each new trace that this search would find");
  setTimeout(() => used.delete(target), done ? 5000 : 0);
});

document.getElementById("add-rule").addEventListener("submit", (event) => {
  event.preventDefault();
  const { name, length, key, value, policy } = Object.fromEntries([...new FormData(event.target)].map(([field, text]) => [field, text.trim()]));
  if (policy && !key && !value) return addRule(name, length, policy, "the traces that this policy matches");
  if (policy || !key || !value) return say("bad", "Give an attribute and its value, or else a policy.");
  addRule(name, length, JSON.stringify({ type: "search", search: { attribute: [`${key}=${value}`] } }), `the traces with a span whose ${key} is ${value}`);
});
