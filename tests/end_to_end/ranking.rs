//! The sources, eligibility and the learned ranking.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::{Value, json};

use crate::servers::Server;
use crate::shop::{Shop, text};

const TABLES: &str = "[items]\npaths = ['shop/items.csv']\n[users]\npaths = ['shop/users.csv']\n";
const DAY: i64 = 86_400;
/// Noon on 1 March 2024.
const NOW: i64 = 1_709_294_400;

fn lists(shop: &Shop, line: &str) -> BTreeMap<String, Vec<String>> {
    shop.lists(&format!("{line} --force"), ["user", "item"])
}

fn shown(shop: &Shop, user: &str, field: &str) -> Vec<String> {
    shop.ok(&format!("show {user}"))["items"].as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

fn stored(redis: &Server, key: &str) -> Option<Vec<String>> {
    let generation: String = redis.ask("GET recoflow:current");
    redis
        .ask::<Option<String>>(&format!("GET recoflow:{generation}:{key}"))
        .map(|json| serde_json::from_str(&json).unwrap())
}

/// Each entry is a user, an item, an action, how many days ago, and how often.
fn log(entries: &[(&str, &str, &str, i64, usize)]) -> String {
    let mut log = String::from("user,item,action,time\n");
    for (user, item, action, days, times) in entries {
        (0..*times).for_each(|_| writeln!(log, "{user},{item},{action},{}", NOW - days * DAY).unwrap());
    }
    log
}

fn ndcg(results: &Value, name: &str) -> f64 {
    results.as_array().unwrap().iter().find(|result| result["name"] == name).unwrap()["ndcg"]["mean"].as_f64().unwrap()
}

#[test]
fn the_blend_beats_its_sources_and_the_tuning_is_reused() {
    let shop = Shop::generated(120_000);
    let first = shop.settings(TABLES).ok("run shop/events.csv --out first.csv");
    let (results, tuning) = (&first["quality"]["results"], &first["tuning"]);
    assert_eq!(
        (&first["ranking"]["method"], &results[0]["name"], &tuning["reused"]),
        (&json!("learned"), &json!("blend"), &json!(false))
    );
    for other in ["als", "similar", "together", "content", "hot", "category", "segment", "most popular", "trending"] {
        assert!(ndcg(results, "blend") > ndcg(results, other), "{other}: {results}");
    }
    assert!(text(&tuning["held_out"][1]) < text(&first["quality"]["held_out_from"]));

    let second = shop.ok("run shop/events.csv --out second.csv --threads 3");
    assert_eq!((&second["tuning"]["reused"], &second["tuning"]["chosen"]), (&json!(true), &tuning["chosen"]));
    assert!(shop.read("first.csv") == shop.read("second.csv"));
    assert_eq!(shop.ok("run shop/events.csv --prefix other")["tuning"]["reused"], false);
    let set = shop.settings("[rating]\nhalf_life = '9d'").ok("run shop/events.csv --rank 12 --prefix set");
    assert_eq!(
        (&set["tuning"]["chosen"]["half_life"], &set["training"]["settings"]["rank"]),
        (&json!("9d"), &json!(12))
    );

    let results = &shop.settings("").ok("evaluate shop/events.csv")["results"];
    assert!(ndcg(results, "blend") > ndcg(results, "als"), "{results}");
}

#[test]
fn workers_make_the_same_lists() {
    let shop = Shop::generated(60_000);
    let workers = [(); 3].map(|()| Server::worker(shop.settings(TABLES), "--threads 1"));
    let alone = shop.ok("run shop/events.csv --out alone.csv --prefix alone");
    let addresses = workers.each_ref().map(Server::address).join(",");
    let together = shop.ok(&format!("run shop/events.csv --out together.csv --workers {addresses}"));
    assert!(shop.read("alone.csv") == shop.read("together.csv"));
    assert_eq!(
        [&alone["quality"], &alone["ranking"], &alone["lists"]],
        [&together["quality"], &together["ranking"], &together["lists"]]
    );
    assert_eq!(alone["ranking"]["method"], "learned");
}

#[test]
fn every_source_stands_alone_under_the_one_rule() {
    let shop = Shop::generated(20_000);
    let items: String = shop
        .read("shop/items.csv")
        .lines()
        .enumerate()
        .map(|(i, line)| match i {
            0 => format!("{line},available,expires\n"),
            1..10 => format!("{line},no,\n"),
            10..20 => format!("{line},yes,2020-01-01\n"),
            _ => format!("{line},yes,\n"),
        })
        .collect();
    shop.write("shop/items.csv", items + "fresh,Classic Red Tent,Tent,Outdoors,yes,\n");
    let seen = shop.rate("shop/events.csv").0;
    for source in ["als", "similar", "together", "content", "hot", "category", "new", "segment"] {
        let report = shop
            .settings(&format!("{TABLES}[ranking]\ntune = false\nsources = ['{source}']"))
            .ok("run shop/events.csv --top 12 --out lists.jsonl --force");
        assert!(report["ranking"]["shares"][source].as_f64().unwrap() > 0.05, "{source}: {}", report["ranking"]);
        let rows = shop.rows("lists.jsonl");
        assert_eq!(rows.len(), 12 * 666, "{source}");
        for (user, item) in rows.iter().map(|row| (text(&row["user"]), text(&row["item"]))) {
            assert!(
                !item.parse().is_ok_and(|number: u32| number < 20) && !seen.contains_key(&(user, item)),
                "{source}"
            );
        }
    }
}

#[test]
fn an_item_without_events_is_recommended_and_has_neighbours() {
    let (shop, redis) = (Shop::new(), Server::redis());
    let items = "item,title\nA,登山帐篷 双人\nB,不锈钢炒锅\nC,Steel frying pan\nD,防水帐篷\nE,陶瓷炒锅\nF,Cast iron PAN\nG,Wool socks\n";
    shop.write("items.csv", items).write("log.csv", "user,item\nU,A\nV,B\nW,C\nX,G\nY,G\n");
    let lists = lists(
        shop.settings("[items]\npaths = ['items.csv']\n[ranking]\nsources = ['content']"),
        &format!("run log.csv --store {}", redis.redis_url()),
    );
    assert_eq!(["U", "V", "W"].map(|user| &*lists[user][0]), ["D", "E", "F"]);
    assert_eq!(
        ["D", "E", "F"].map(|item| stored(&redis, &format!("similar:{item}")).unwrap().concat()),
        ["A", "B", "C"]
    );
}

#[test]
fn places_are_kept_for_new_items() {
    let shop = Shop::generated(30_000);
    let new: String = (0..8).map(|i| format!("new{i},,,\n")).collect();
    shop.write("shop/items.csv", shop.read("shop/items.csv") + &new);
    let count = |share: f64| {
        let lists = lists(
            shop.settings(&format!("{TABLES}[ranking]\ntune = false\nnew.share = {share}")),
            "run shop/events.csv --top 20",
        );
        BTreeSet::from_iter(lists.values().map(|list| list.iter().filter(|item| item.starts_with("new")).count()))
    };
    assert_eq!([count(0.05).first(), count(0.2).first(), count(0.0).first()], [Some(&1), Some(&4), Some(&0)]);
    count(0.05);
    assert!(shown(&shop, "300", "source").contains(&"new".to_owned()));
}

#[test]
fn the_hot_list_follows_its_formula() {
    let shop = Shop::new();
    let people: Vec<String> = (0..30).map(|user| format!("u{user}")).collect();
    let mut entries = Vec::new();
    for (item, action, days, count) in [
        ("old", "view", 30, 30),
        ("read", "view", 0, 8),
        ("liked", "like", 3, 3),
        ("kept", "collect", 0, 2),
        ("bad", "dislike", 0, 9),
    ] {
        entries.extend(people[..count].iter().map(|user| (&**user, item, action, days, 1)));
    }
    shop.write("log.csv", log(&entries));
    let hot = |settings: &str| {
        (
            shop.settings(&format!("[ranking.hot]\n{settings}")).ok("run log.csv --force"),
            shown(&shop, "stranger", "id").join(" "),
        )
            .1
    };
    // 8, 3 × 2^(-3/7), 2, 30 × 2^(-30/7)
    assert_eq!(hot(""), "read liked kept old");
    assert_eq!(hot("half_life = 'none'"), "old read liked kept");
    // 18 ÷ 2, 8, 6, 30 ÷ 11
    assert_eq!(hot("formula = 'news'"), "liked read kept old");
    assert_eq!(hot("formula = 'news'\ncollections = 0.5"), "kept liked read old");
    // 7 ÷ 2^1.8, 1 ÷ 2^1.8, 2 ÷ 74^1.8, 29 ÷ 722^1.8
    assert_eq!(hot("formula = 'gravity'"), "read kept liked old");
    assert_eq!(hot("formula = 'gravity'\ngravity = 0.1"), "old read liked kept");
}

#[test]
fn newcomers_get_their_segments_categories_in_turn() {
    let (shop, redis) = (Shop::new(), Server::redis());
    let items: String =
        ["toy", "book", "tool"].iter().flat_map(|kind| (1..4).map(move |i| format!("{kind}{i},{kind}\n"))).collect();
    shop.write("items.csv", format!("item,category\n{items}"));
    shop.write(
        "users.csv",
        "user,age,gender\nA,30,F\nB,26,woman\nC,60,M\nD,61,m\nE,58,m\nnew,34,female\nold,55,male\n",
    );
    shop.write("log.csv", "user,item\nA,toy1\nB,toy1\nA,toy2\nA,book2\nB,book2\nC,tool1\nD,tool1\nE,tool1\nC,tool2\n");
    let run = |more: &str| {
        lists(
            shop.settings(&format!("[items]\npaths = ['items.csv']\n[users]\npaths = ['users.csv']\n{more}")),
            &format!("run log.csv --top 4 --store {}", redis.redis_url()),
        )
    };
    let learned = run("");
    assert_eq!(
        [learned["new"].join(" "), learned["old"][..3].join(" ")],
        ["toy1 book2 toy2 book1", "tool1 tool2 tool3"]
    );
    assert_eq!(stored(&redis, "segment:25-34,female").unwrap(), learned["new"]);
    assert_eq!(stored(&redis, "category:tool").unwrap(), ["tool1", "tool2", "tool3"]);
    assert_eq!(
        run("[ranking.segments.categories]\n'55-64,male' = ['Book', 'toy']")["old"],
        ["book2", "toy1", "book1", "toy2"]
    );
}

#[test]
fn frequent_visitors_get_what_they_come_back_to() {
    let (shop, redis) = (Shop::new(), Server::redis());
    shop.write("items.csv", "item,category,parent_category\nA,x,p\nB,x,p\nC,y,p\nD,z,q\nE,w,r\nH,v,s\nI,v,s\n");
    // A: 0.5 × 14 + 0.3 × 15 + 0.2 × 17; B: 0.5 + 4.5 + 3.4; D: 6; C: 1 + 0.6 + 3.4. E is too long ago.
    let mut entries =
        vec![("U", "B", "view", 1, 1), ("U", "C", "view", 1, 2), ("U", "D", "view", 2, 6), ("U", "E", "view", 30, 50)];
    for day in 0..14 {
        entries.extend([
            ("U", "A", "view", 2 * day, 1),
            ("V", "D", "view", day, 1),
            ("W", "H", "view", day.min(12), 1),
        ]);
    }
    entries.extend([
        ("X", "H", "view", 0, 1),
        ("Y", "H", "view", 0, 1),
        ("X", "I", "view", 0, 1),
        ("Y", "I", "view", 0, 1),
    ]);
    let run = |more: &str| {
        lists(
            shop.write("log.csv", log(&entries)).settings(&format!("[items]\npaths = ['items.csv']\n{more}")),
            &format!("run log.csv --store {}", redis.redis_url()),
        )
    };
    assert!(!run("")["U"].contains(&"A".to_owned()));
    assert_eq!(
        ["U", "V", "W"].map(|user| stored(&redis, &format!("frequent:{user}")).map(|list| list.concat())),
        [Some("ABDC".into()), Some("DHIA".into()), None]
    );
    let alone = run("[ranking]\nsources = ['frequent']\nfrequent = { active_days = 13, top = 2 }");
    assert_eq!([alone["U"].concat(), alone["W"].concat()], ["AB", "HI"]);
}

#[test]
fn settings_say_what_is_seen_and_when_it_returns() {
    let shop = Shop::new();
    let entries = [
        ("U", "viewed", "view", 1, 1),
        ("U", "milk", "purchase", 9, 1),
        ("U", "milk", "view", 0, 1),
        ("U", "bread", "purchase", 2, 1),
        ("U", "back", "purchase", 1, 1),
        ("U", "back", "refund", 0, 1),
        ("U", "bad", "dislike", 400, 1),
        ("U", "bad", "view", 0, 9),
        ("V", "back", "view", 0, 1),
        ("V", "bad", "view", 0, 1),
    ];
    shop.write("log.csv", log(&entries));
    let offered = |settings: &str| {
        let list =
            lists(shop.settings(&format!("[ranking]\n{settings}")), "run log.csv").remove("U").unwrap_or_default();
        Vec::from_iter(BTreeSet::from_iter(list)).join(" ")
    };
    assert_eq!(offered(""), "back");
    assert_eq!(offered("seen = ['buy']"), "back viewed");
    assert_eq!(offered("seen = ['buy']\nreturn_after = '7d'"), "back milk viewed");
    assert_eq!(offered("return_after = '36h'"), "back bread");
    shop.settings("[ranking]\nseen = ['purchse']").fails("run log.csv", 2, &["purchse", "purchase"]);
}

#[test]
fn lists_are_varied_by_category() {
    let shop = Shop::generated(20_000);
    let table = shop.read("shop/items.csv");
    let category = BTreeMap::from_iter(
        table.lines().map(|line| Vec::from_iter(line.split(','))).map(|cells| (cells[0], cells[2])),
    );
    let most_of_one = |settings: &str, top: usize| {
        let lists = lists(
            shop.settings(&format!("{TABLES}[ranking]\ntune = false\n{settings}")),
            &format!("run shop/events.csv --top {top}"),
        );
        assert!(lists.values().filter(|list| list.len() == top).count() > 650);
        let most = |list: &Vec<String>| {
            list.iter().map(|item| list.iter().filter(|other| category[&***other] == category[&**item]).count()).max()
        };
        lists.values().filter_map(most).max().unwrap()
    };
    assert!(most_of_one("", 10) > 5);
    assert_eq!([most_of_one("max_per_category = 2", 20), most_of_one("categories_in_turn = true", 10)], [2, 1]);
}

#[test]
fn with_little_to_go_on_everyone_has_a_sound_list_and_the_report_says_why() {
    let shop = Shop::new();
    let report = shop
        .write("log.csv", "user,item,action\nU,A,view\nU,B,view\nV,B,view\nV,C,view\nW,B,view\nX,A,dislike\n")
        .ok("run log.csv");
    assert!(
        report["ranking"]["method"] == "fixed"
            && text(&report["ranking"]["fallback"]).contains("no times")
            && report["quality"].is_null()
    );
    assert_eq!([shown(&shop, "X", "id"), shown(&shop, "X", "source")], [["B", "C"], ["hot", "hot"]]);
    let report = shop
        .write("timed.csv", log(&[("U", "A", "view", 20, 1), ("V", "B", "view", 0, 1)]))
        .ok("run timed.csv --prefix timed");
    assert!(text(&report["ranking"]["fallback"]).contains("too few"));
}

#[test]
fn explain_names_the_source_and_the_features() {
    let shop = Shop::generated(30_000);
    shop.settings(TABLES).ok("run shop/events.csv");
    let (items, sources) = (shown(&shop, "7", "id"), shown(&shop, "7", "source"));
    let reasons = &shop.ok(&format!("explain 7 {}", items[2]))["reasons"];
    assert_eq!((&reasons["rank"], text(&reasons["source"])), (&json!(3), sources[2].clone()));
    assert!(
        reasons["features"][0][1].as_f64().unwrap() > 0.0 && reasons["because"][0]["item"].is_string(),
        "{reasons}"
    );
    let seen = text(&reasons["because"][0]["item"]);
    assert_eq!(shop.ok(&format!("explain 7 {seen}"))["reasons"]["ineligible"], "they have seen it");
}

#[test]
fn tune_writes_its_choice_into_the_settings() {
    let shop = Shop::generated(40_000);
    let tuning =
        shop.settings("# mine\n[log]\npaths = ['shop/events.csv']\n[model]\nrank = 16 # small\n").ok("tune")["tuning"]
            .take();
    let scores =
        Vec::from_iter(tuning["tried"].as_array().unwrap().iter().map(|tried| tried["ndcg"].as_f64().unwrap()));
    assert!(scores.len() > 12 && scores.iter().any(|&score| score > scores[0]), "{tuning}");
    let (file, report) = (shop.read("recoflow.toml"), shop.ok("run"));
    assert!(
        file.starts_with("# mine\n")
            && file.contains(" # small\n")
            && file.contains(&format!("half_life = {}", tuning["chosen"]["half_life"])),
        "{file}"
    );
    assert!(
        report["tuning"].is_null()
            && ["rank", "alpha", "regularization"]
                .iter()
                .all(|key| report["training"]["settings"][key] == tuning["chosen"][key])
    );
    shop.write("plain.csv", "user,item\nU,A\n").fails("tune plain.csv", 2, &["no times"]);
}

#[test]
fn a_retrain_reads_only_what_changed_and_gives_what_a_full_read_does() {
    let shop = Shop::generated(30_000);
    let events = shop.read("shop/events.csv");
    let lines = Vec::from_iter(events.lines().skip(1));
    let day = |day: usize, rows: usize| {
        // Some files have quantities and ids, and repeat rows of the file before.
        let (more, rows) = (day % 2 == 1, (day * 3000).saturating_sub(50)..day * 3000 + rows);
        let row = |i: usize| {
            if more { format!("{},{},e{}\n", lines[i], 1 + i % 3, i % 3000) } else { format!("{}\n", lines[i]) }
        };
        let header = if more { "user,item,action,time,quantity,event_id\n" } else { "user,item,action,time\n" };
        shop.write(&format!("logs/{day}.csv"), header.to_owned() + &String::from_iter(rows.map(row)));
    };
    let worker = [(); 2].map(|()| Server::worker(&shop, "--threads 1"));
    shop.settings("[rating]\nmultiply_by_quantity = true\nwindow = '60d'");
    let retrain = |flags: &str| {
        let report = shop.ok(&format!("run logs --ranking als --force --top 5 --out run.csv{flags}"));
        let full = shop.ok("rate logs --out full.parquet");
        shop.ok("train full.parquet --out full");
        assert!(shop.read("run.csv") == shop.fingerprint("full") && report["rating"] == full["rating"]);
        report["counts"]["log files unchanged, and not read again"].as_u64().unwrap_or(0)
    };
    (0..8).for_each(|i| day(i, 3000));
    assert_eq!([retrain(""), retrain("")], [0, 8]);
    day(8, 1000);
    assert_eq!(retrain(""), 8);
    day(8, 3000);
    day(3, 2000);
    std::fs::remove_file(shop.path("logs/0.csv")).unwrap();
    assert_eq!(retrain(""), 6);
    shop.write("recoflow-data/events/0/index", "torn");
    let flags = format!(" --workers {},{}", worker[0].address(), worker[1].address());
    assert_eq!([retrain(""), retrain(&flags), retrain(&flags)], [0, 0, 8]);
}
