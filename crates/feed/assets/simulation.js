// Made-up visitors for the demo, whose users are made up too. They read their feed, and favour categories that they know.

import { call } from "./api.js";

const button = document.querySelector("#simulate");
let running = null;

async function visit(user) {
  const { history } = await call(`dashboard/user?id=${encodeURIComponent(user)}`);
  const liked = new Set(history.slice(0, 10).map(({ item }) => item.category));
  const path = `v1/users/${encodeURIComponent(user)}`;
  await call(`${path}/recommendations`);
  const { items } = await call(`${path}/feed`, { details: true });
  const clicked = items.filter(({ details }) => Math.random() < (liked.has(details.categories[0]) ? 0.2 : 0.03));
  const actions = () => (Math.random() < 0.15 ? ["click", "purchase"] : ["click"]);
  await call("v1/events", clicked.flatMap(({ id, token }) => actions().map((action) => ({ user, item: id, action, token }))));
}

export function offerSimulation(users) {
  button.hidden = !users.length;
  button.onclick = async () => {
    const mine = (running = running ? null : {});
    button.textContent = running ? "Stop the visitors" : "Simulate visitors";
    while (mine && running === mine) {
      await visit(users[Math.floor(Math.random() * users.length)]).catch(() => button.click());
      await new Promise((resume) => setTimeout(resume, 40 * Math.random()));
    }
  };
}
