//! What a list may hold, and how it is arranged.

use std::collections::{BTreeMap, BTreeSet};

use super::{TABLES, lists, log, shown};
use crate::shop::{Shop, text};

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
