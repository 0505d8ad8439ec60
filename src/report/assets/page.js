// The claim list. Only one page of rows is in the DOM, and user text is inserted only as text nodes.
// All state is stored in the URL fragment, so links, reloads and history navigation restore the same view.
const ROWS_PER_PAGE = 25;
const CONTROL_IDS = ["search", "order", "verdict", "flag", "errors", "disagreements"];
const EMPTY_FILTERS = { search: "", verdict: "", flag: "", errors: "", disagreements: "", cell: "", cause: "" };

const getElement = (id) => document.getElementById(id);
const queryAll = (selector) => document.querySelectorAll(selector);
const { labels, armNames, armConfigs, claims, claimsPerChunk, chunks } = JSON.parse(getElement("data").textContent);
const hasGoldLabels = getElement("error-analysis") !== null;
const isComparison = armNames.length > 1;

for (const [index, claim] of claims.entries()) {
  const labelIndices = [claim.goldIndex, ...claim.verdicts.map((verdict) => verdict.labelIndex)];
  const labelNames = labelIndices.map((labelIndex) => labels[labelIndex]);
  claim.searchText = [claim.id, claim.text, ...labelNames].join(" ").toLowerCase();
  claim.index = index;
}

// State keys: CONTROL_IDS, `page`, `claim` (the id in the dialog), and the error analysis's `arm`, `cell` and `cause`.
const getState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const getArmIndex = ({ arm }) => (arm in armNames ? Number(arm) : 0);

function buildUrlFragment(changes) {
  return `#${new URLSearchParams(Object.entries({ ...getState(), ...changes }).filter(([, value]) => value))}`;
}

function updateState(changes) {
  history.replaceState(history.state, "", buildUrlFragment({ page: "", ...changes }));
  renderPage();
}

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

// Return the claims that pass all filters in `state`, sorted by `state.order`. An exact id match comes first.
function filterClaims(state) {
  const query = (state.search ?? "").trim().toLowerCase();
  const getVerdict = (claim) => claim.verdicts[getArmIndex(state)];
  const predicates = [
    (claim) => query.split(/\s+/).every((word) => claim.searchText.includes(word)),
    state.verdict && ((claim) => labels[getVerdict(claim).labelIndex] === state.verdict),
    state.flag && ((claim) => getVerdict(claim).flags.includes(state.flag)),
    state.errors && (({ verdicts }) => verdicts.some((verdict) => verdict.errorCause)),
    state.disagreements && (({ verdicts }) => verdicts.some(({ labelIndex }) => labelIndex !== verdicts[0].labelIndex)),
    state.cell && ((claim) => state.cell === `${claim.goldIndex}-${getVerdict(claim).labelIndex}`),
    state.cause && ((claim) => getVerdict(claim).errorCause === state.cause),
  ].filter(Boolean);
  const isIdMatch = (claim) => claim.id.toLowerCase() === query;
  const direction = Number(state.order) || 0;
  return claims
    .filter((claim) => predicates.every((predicate) => predicate(claim)))
    .sort((a, b) => isIdMatch(b) - isIdMatch(a) || direction * (getVerdict(a).confidence - getVerdict(b).confidence));
}

function createLabelCell(heading, ...children) {
  const cell = createElement("td", "label", ...children);
  cell.dataset.heading = heading; // displayed on narrow viewports, where the table header is hidden
  return cell;
}

function createVerdictCell(claim, { labelIndex, confidence, errorCause, flags }, armIndex) {
  const heading = isComparison ? armNames[armIndex] : "Verdict";
  if (!(labelIndex in labels)) return createLabelCell(heading, createElement("small", "", "evidence only"));
  let [className, marker] = ["cs-strong", ""];
  if (claim.goldIndex in labels) [className, marker] = errorCause ? ["cs-bad", "✗ "] : ["cs-good", "✓ "];
  const label = createElement("span", className, marker + labels[labelIndex]);
  const details = [confidence && `${(100 * confidence).toFixed(1)}%`, ...flags].filter(Boolean).join(" · ");
  return createLabelCell(heading, label, createElement("small", "", details));
}

function createClaimRow(claim, armIndex) {
  const { quote } = claim.verdicts[armIndex];
  const textCell = createElement("td", "", createElement("button", "claim", claim.text));
  textCell.append(createElement("small", "", claim.id));
  if (quote) textCell.append(createElement("q", "", quote));
  const row = createElement("tr", "", textCell);
  if (hasGoldLabels) row.append(createLabelCell("Gold", labels[claim.goldIndex] ?? ""));
  row.append(...claim.verdicts.map((verdict, index) => createVerdictCell(claim, verdict, index)));
  row.onclick = () => openClaim(claim);
  return row;
}

function renderList(state) {
  const matches = filterClaims(state);
  const lastPage = Math.max(0, Math.ceil(matches.length / ROWS_PER_PAGE) - 1);
  const page = Math.min(Math.max(parseInt(state.page) || 0, 0), lastPage);
  const start = page * ROWS_PER_PAGE;
  const rows = matches.slice(start, start + ROWS_PER_PAGE);
  const [first, last, total] = [start + 1, start + rows.length, matches.length].map((n) => n.toLocaleString("en"));
  getElement("rows").replaceChildren(...rows.map((claim) => createClaimRow(claim, getArmIndex(state))));
  getElement("count").textContent = rows.length ? `${first}–${last} of ${total}` : "No claim matches.";
  for (const [id, targetPage] of [["previous", page - 1], ["next", page + 1]]) {
    getElement(id).disabled = targetPage < 0 || targetPage > lastPage;
    getElement(id).onclick = () => navigateToList({ page: targetPage });
  }
}

function formatCellTitle(cell) {
  const [goldIndex, labelIndex] = cell.split("-");
  return `gold ${labels[goldIndex]}, verdict ${labels[labelIndex]}`;
}

function renderControls(state) {
  for (const control of CONTROL_IDS.map(getElement)) {
    if (control.type === "checkbox") control.checked = control.id in state;
    else control.value = state[control.id] ?? "";
  }
  const armIndex = getArmIndex(state);
  queryAll("[data-arm]").forEach((button, index) => button.setAttribute("aria-pressed", index === armIndex));
  queryAll(".error-analysis").forEach((panel, index) => (panel.hidden = index !== armIndex));
  const selection = state.cause ?? (state.cell && formatCellTitle(state.cell));
  getElement("selection").hidden = !selection;
  getElement("selection").textContent = `${isComparison ? `${armNames[armIndex]}: ` : ""}${selection} ✕`;
}

// Decompress the chunk that contains the claim at `index`, and return the claim's HTML view for each arm.
async function loadViews({ index }) {
  const bytes = Uint8Array.from(atob(chunks[Math.floor(index / claimsPerChunk)]), (byte) => byte.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(stream).json())[index % claimsPerChunk];
}

async function renderDialog(claimId) {
  const claim = claims.find(({ id }) => id === claimId);
  if (!claim) return getElement("explain").close();
  const columns = (await loadViews(claim)).map((view, armIndex) => {
    const column = createElement("article", "");
    const config = createElement("small", "", armConfigs[armIndex]);
    if (isComparison) column.append(createElement("h2", "", armNames[armIndex], config));
    column.insertAdjacentHTML("beforeend", view); // already escaped by the Python renderer
    return column;
  });
  if (getState().claim !== claimId) return; // the state changed during decompression
  getElement("views").replaceChildren(...columns);
  getElement("explain").showModal();
  getElement("views").scrollTo(0, 0);
}

// The list is rendered only when the filters change, so that closing the dialog returns focus to the same row.
let renderedFilters;
function renderPage() {
  const { claim: claimId, ...filters } = getState();
  if (renderedFilters !== JSON.stringify(filters)) {
    renderedFilters = JSON.stringify(filters);
    renderControls(filters);
    renderList(filters);
  }
  renderDialog(claimId);
}

function openClaim(claim) {
  history.pushState("opened", "", buildUrlFragment({ claim: claim.id }));
  renderPage();
}

function navigateToList(changes) {
  updateState(changes);
  getElement("claims").scrollIntoView();
}

for (const control of CONTROL_IDS.map(getElement)) {
  control.oninput = () => updateState({ [control.id]: control.type === "checkbox" ? +control.checked : control.value });
}
getElement("selection").onclick = () => updateState({ cell: "", cause: "" });
// A click on the backdrop targets the dialog element itself.
getElement("explain").onclick = ({ target }) => {
  if (target === getElement("explain")) target.close();
};
getElement("explain").onclose = () => {
  if (!claims.some((claim) => claim.id === getState().claim)) return;
  if (history.state === "opened") history.back();
  else updateState({ claim: "", page: getState().page });
};
for (const link of queryAll("nav a, [data-claim-index]")) {
  link.onclick = (event) => {
    event.preventDefault();
    if (link.dataset.claimIndex) openClaim(claims[link.dataset.claimIndex]);
    else document.querySelector(link.hash).scrollIntoView();
  };
}
queryAll("[data-arm]").forEach((button, arm) => (button.onclick = () => updateState({ arm, cell: "", cause: "" })));
for (const button of queryAll("[data-cell], [data-cause]")) {
  if (button.dataset.cell) button.title = formatCellTitle(button.dataset.cell);
  // Clear the other filters, so that the row count equals the count on the button.
  button.onclick = () => navigateToList({ ...EMPTY_FILTERS, ...button.dataset });
}
addEventListener("popstate", renderPage);
renderPage();
