//! The sources, eligibility and the learned ranking.

mod eligibility;
mod learning;
mod sources;

use std::collections::BTreeMap;
use std::fmt::Write;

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

/// Each entry is a user, an item, an action, how many days ago, and how often.
fn log(entries: &[(&str, &str, &str, i64, usize)]) -> String {
    let mut log = String::from("user,item,action,time\n");
    for (user, item, action, days, times) in entries {
        (0..*times).for_each(|_| writeln!(log, "{user},{item},{action},{}", NOW - days * DAY).unwrap());
    }
    log
}
