// The settings in which systems differ, from one another or among their own runs.

const sectionOf = (key) => (key.includes(".") ? key.split(".")[0] : "");
const sections = runs.map(({ settings }) => new Set(Object.keys(settings ?? {}).map(sectionOf)));
/** Undefined where it cannot apply: the run lacks that whole stage or part, or is a results file or an export. */
const settingOf = (run, key) => runs[run].settings?.[key] ?? (sections[run].has(sectionOf(key)) ? "not set" : undefined);

/** The keys that have two values among these runs, and the other keys that apply to only some of them. */
function differingKeys(chosen) {
  const known = chosen.flatMap((each) => each.runs).filter((run) => runs[run].settings);
  const keys = [...new Set(known.flatMap((run) => Object.keys(runs[run].settings)))];
  const values = (key) => known.map((run) => settingOf(run, key));
  // A system's runs are meant to differ in their seeds.
  const differs = (key) => new Set(key === "seed" ? chosen.map(seedsOf).filter(Boolean) : values(key).filter(present)).size > 1;
  const first = (key) => (/^(method|init)(_digest)?$/.test(key) ? 0 : 1);
  return [keys.filter(differs).sort((a, b) => first(a) - first(b)), keys.filter((key) => !differs(key) && !values(key).every(present))];
}

function seedsOf(each) {
  const seeds = each.runs.map((run) => runs[run].settings?.seed).filter(present);
  return seeds.sort((a, b) => a - b).join(", ");
}

/** One value, or each run's where they disagree. */
function settingCell(each, key) {
  if (key === "seed") return seedsOf(each) || "–";
  const values = each.runs.map((run) => settingOf(run, key) ?? "–");
  if (new Set(values).size === 1) return values[0];
  return each.runs.map((run, at) => html("div", {}, values[at], " ", html("span", { class: "note" }, `(${runs[run].label})`)));
}

function settingsOf(chosen, heading, foldId) {
  if (chosen.flatMap((each) => each.runs).filter((run) => runs[run].settings).length < 2) return [];
  const [differing, apart] = differingKeys(chosen);
  const breakable = (key) => key.split(/(?<=\.)/).map((part) => [part, html("wbr", {})]);
  const listed = (label, keys) =>
    table(label, [label, ...chosen.map(subjectName)], keys.map((key) => bodyRow(breakable(key), chosen.map((each) => settingCell(each, key)))));
  const summary = `Settings that only some have (${apart.length}): ${[...new Set(apart.map(sectionOf))].join(", ")}`;
  return nodes(
    differing.length ? listed(heading, differing) : html("p", { class: "note" }, "The settings that they share have the same values."),
    apart.length > 0 && html("details", { id: foldId, open: isOpen(foldId) && "" }, html("summary", {}, summary), listed("Other setting", apart)),
  );
}

const allSettings = settingsOf(subjects.filter(({ whole }) => whole), "Setting", "other-settings");
byId("all-settings").append(...allSettings);
byId("settings").hidden = !allSettings.length;
