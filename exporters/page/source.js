// Where the data comes from: the agent that served the page, or the page itself in a report.

const isOffline = $("data-functions") !== null;
const embeddedParts = {};
const embedded = (name) => (embeddedParts[name] ??= JSON.parse($(`data-${name}`).textContent));

class Refusal extends Error {
  constructor(status, cause, remedy) {
    super(cause);
    Object.assign(this, { status, remedy });
  }
}

// Storage may be switched off, and then nothing is remembered.
function remembered(storage, key, value) {
  try {
    if (value !== undefined) window[storage].setItem(key, value);
    return window[storage].getItem(key);
  } catch {
    return value ?? null;
  }
}

let token = remembered("sessionStorage", "ptagent-token");
const setToken = (text) => (token = remembered("sessionStorage", "ptagent-token", text.trim()));

// Paths are relative, so that the page works through a tunnel or under a proxy's prefix.
async function request(path, parameters = {}, method = "GET") {
  const given = Object.entries(parameters).filter(([, value]) => value !== "" && value != null);
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^ -~]/g, "?")}` } : {};
  const url = `${path}?${new URLSearchParams(given)}`;
  const answer = await fetch(url, { method, headers }).catch(() => {
    throw new Refusal(
      0,
      "The agent doesn't answer",
      "the program may have ended; what is shown is the last it sent",
    );
  });
  if (answer.ok) return answer;
  const body = await answer.json().catch(() => ({}));
  throw new Refusal(answer.status, body.error ?? `HTTP status ${answer.status}`, body.remedy);
}

// A click is lost if its element is replaced while the button is down, so answers wait for it.
let clickEnded = null;
addEventListener("pointerdown", ({ target }) => {
  if (target.matches("select")) return; // its list takes the button's release
  clickEnded = new Promise((resolve) => {
    for (const end of ["pointerup", "pointercancel", "contextmenu", "keydown", "blur"])
      addEventListener(end, () => setTimeout(resolve), { once: true });
  });
});

async function requestJson(...words) {
  const answer = await (await request(...words)).json();
  await clickEnded;
  return answer;
}

const chosenSpan = () => ({ seconds: $("span").value });

const source = isOffline
  ? {
      async status() {
        const { status, program, source, totals } = embedded("functions");
        return {
          ...status,
          program,
          source,
          totals,
          coverage: totals.cpu_ns ? totals.coverage : null,
        };
      },
      tree: async () => embedded("tree"),
      functions: async () => embedded("functions"),
      trace: async () => embedded("json"),
      counters: async () => embedded("functions").counters ?? { threads: [] },
    }
  : {
      status: () => requestJson("status"),
      tree: () => requestJson("profile", { format: "tree", ...chosenSpan() }),
      functions: (sort) => requestJson("functions", { sort, limit: 5000, ...chosenSpan() }),
      trace: requestJson,
      counters: () => requestJson("counters"),
    };
