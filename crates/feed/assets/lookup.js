// One user, with their history beside their recommendations; or one item.

import { call } from "./api.js";
import { bar, card, el, empty, line, link, moment, named, row, soft, source, table, tag, tile, whole } from "./elements.js";

const SHOWN_HISTORY = 18;

function search(view, id, examples) {
  const input = el("input", { name: "id", value: id, placeholder: `${view} id`, "aria-label": `${view} id`, required: "" });
  const submit = (event) => {
    event.preventDefault();
    location.hash = `${view}=${encodeURIComponent(input.value)}`;
  };
  const hints = examples.length > 0 && soft("or try ", examples.slice(0, 4).map((example, i) => [i ? ", " : "", link(view, example)]));
  return el("form", { class: "line", submit }, input, el("button", { class: "main" }, "Look up"), hints);
}

const described = (item) => [named(item), item.category && soft(`\u2002${item.category}`)];

function reasons({ because, features }) {
  const helping = features.filter(([, adds]) => adds > 0).slice(0, 2).map(([name]) => name);
  return el("div", {}, soft(because.length > 0 && ["near their ", named(because[0]), helping.length > 0 && " · "], helping.join(", ")));
}

export async function user(data, id, redraw) {
  const form = search("user", id, data.demo_users);
  if (!id) return [form, card("Users", "", empty("Look up a user, to see their history beside their recommendations."))];
  const { has_list, is_live, segment, variant, visited, history, recommended } = await call(`dashboard/user?id=${encodeURIComponent(id)}`);

  const most = Math.max(...history.map(({ rating }) => Math.abs(rating)));
  const past = history.slice(0, SHOWN_HISTORY).map(({ item, rating, age }) =>
    [named(item), bar({ mean: Math.abs(rating) }, most, rating < 0 ? "bad" : "plain"), soft(age < 1 ? `${whole(24 * age)} h` : `${whole(age)} d`)]);
  // Only made-up users may be acted for.
  const isDemo = data.demo_users.length > 0;
  const clicker = (item) => el("button", {
    click: async () => {
      await call("v1/events", [{ user: id, item: item.id, action: "click" }]);
      setTimeout(redraw, 250);
    },
  }, "Click");
  const next = recommended.map((entry, i) =>
    [soft(i + 1), [described(entry.item), reasons(entry)], source(entry.source), isDemo && clicker(entry.item)]);
  return [
    form,
    line(el("h1", {}, `User ${id}`), segment && tag(segment.replaceAll(",", ", ")), variant && tag(`variant ${variant}`),
      is_live ? tag("real-time list", "good") : tag(has_list ? "published list" : "no list of their own", has_list ? "accent" : "second")),
    row("uneven",
      card("History", `${whole(visited)} in all, with ages as of the newest event`, table(["Item", "Rating", "#Age"], past, "Nothing is known of them.")),
      card("Recommended", isDemo ? "click one, and watch the list change" : "and why", table(["", "Item", "Source", "#"], next, "No item is eligible."))),
  ];
}

export async function item(data, id) {
  const form = search("item", id, data.hot.map(([hot]) => hot));
  if (!id) return [form, card("Items", "", empty("Look up an item, to see its details, counters and neighbours."))];
  const { details, is_hidden, is_offered, similar } = await call(`dashboard/item?id=${encodeURIComponent(id)}`);
  const facts = Object.entries({
    Id: id, Categories: details?.categories.join(", "), "Parent category": details?.parent_category, Tags: details?.tags.join(", "),
    Published: details?.published && moment(details.published), Expires: details?.expires && moment(details.expires), Text: details?.text,
  });
  const state = is_hidden ? tag("taken down", "bad") : !details ? tag("not in the catalogue", "second") : is_offered ? tag("offered", "good") : tag("not offered", "second");
  return [
    form,
    line(el("h1", {}, details?.title || `Item ${id}`), state),
    details && row("tiles", tile("Reads", whole(details.reads)), tile("Likes", whole(details.likes)), tile("Collections", whole(details.collections))),
    row("uneven",
      card("Details", "", table(["Field", "Value"], facts.filter(([, value]) => value).map(([name, value]) => [soft(name), value]))),
      card("Similar items", "", table(["Item", "#Source"], similar.map((entry) => [described(entry.item), source(entry.source)]), "It has none."))),
  ];
}
