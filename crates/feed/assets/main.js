// Shows the view that the address names, and keeps it current.

import { Refusal, call } from "./api.js";
import { card, el, notice, tag } from "./elements.js";
import { item, user } from "./lookup.js";
import { experiments, overview } from "./overview.js";
import { offerSimulation } from "./simulation.js";

const REFRESH = 2000;
const views = { overview, experiments, user, item };
const [main, state] = [document.querySelector("main"), document.querySelector("#state")];
let [turn, timer] = [0, undefined];

function login() {
  const input = el("input", { type: "password", name: "key", "aria-label": "Admin key", required: "", pattern: "[!-~]+" });
  const submit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("key", input.value);
    show();
  };
  const wasWrong = sessionStorage.getItem("key") != null;
  sessionStorage.removeItem("key");
  const form = el("form", { class: "line", submit }, input, el("button", { class: "main" }, "Open"));
  return [wasWrong && notice("That is not the admin key."), card("Admin key", "from RECOFLOW_ADMIN_KEY", form)];
}

async function show() {
  clearTimeout(timer);
  const [mine, address] = [++turn, new URLSearchParams(location.hash.slice(1))];
  const name = Object.keys(views).find((view) => address.has(view)) ?? "overview";
  let [content, status, repeats] = [[], "", name === "overview" || name === "experiments"];
  try {
    const data = await call("dashboard/overview");
    offerSimulation(data.demo_users);
    status = data.up ? tag(data.store, "good") : tag("store down", "bad");
    content = await views[name](data, address.get(name), show);
  } catch (error) {
    content = error instanceof Refusal ? login() : [notice(error.message)];
    repeats &&= !(error instanceof Refusal);
  }
  // A later view may have been asked for meanwhile.
  if (mine !== turn) return;
  document.querySelectorAll("nav a").forEach((tab) => tab.setAttribute("aria-current", tab.hash === `#${name}` && "page"));
  state.replaceChildren(status);
  main.replaceChildren(...content.flat().filter(Boolean));
  if (repeats) timer = setTimeout(show, REFRESH);
}

addEventListener("hashchange", show);
show();
