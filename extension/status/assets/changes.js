// The buttons that change things. Each calls the route that curl would, and says what came of it.
const result = document.getElementById("result");

async function change(method, path, body, describe) {
  const show = (level, text) => {
    result.className = `note ${level}`;
    result.textContent = text;
    result.hidden = false;
    result.scrollIntoView({ block: "nearest" });
  };
  show("", "Asking the fleet…");
  try {
    const response = await fetch(path, { method, body, headers: { "Content-Type": "application/json" } });
    if (!response.ok) return show("bad", await response.text());
    const answer = await response.json();
    const caveats = Object.entries({
      "Did not answer": answer.no_answer,
      "Keep no dropped spans": answer.without_recall,
      "Not reached yet": answer.not_reached,
    }).filter(([, nodes]) => nodes?.length).map(([what, nodes]) => `${what}: ${nodes.join(", ")}.`);
    show(caveats.length ? "warn" : "good", [describe(answer), ...caveats].join(" "));
  } catch {
    show("bad", "The collector does not answer, so the change may or may not have been made.");
  }
}

function describeRecall({ traces: [{ spans, already_recalled: earlier }] }) {
  const found = spans ? `Spans on their way to the backend: ${spans}.` : "No further spans were found.";
  return earlier ? `${found} Recalled before: ${earlier}.` : found;
}

document.addEventListener("click", ({ target: { dataset: { recall, end } } }) => {
  if (recall) change("POST", "recall", JSON.stringify({ trace_ids: [recall] }), describeRecall);
  if (end) change("DELETE", `rules/${encodeURIComponent(end)}`, null, () => `Rule ${end} has ended.`);
});

document.getElementById("add-rule").addEventListener("submit", (event) => {
  event.preventDefault();
  const { name, length, policy } = Object.fromEntries(new FormData(event.target));
  // The policy goes as it was typed, so that the server says what is wrong with it, and no large number is rounded.
  const body = `{"name": ${JSON.stringify(name.trim())}, "for": ${JSON.stringify(length.trim())}, "policy": ${policy}}`;
  change("POST", "rules", body, () => `Rule ${name} holds for ${length}.`);
});
