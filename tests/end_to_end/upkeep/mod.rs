//! Publishing, the gate and the schedule, with nobody watching.

mod access;
mod faults;
mod gate;
mod generations;
mod kept_events;
mod reports;
mod schedule;

use std::fmt::Write;
use std::path::Path;

use recoflow_publisher::Shelf;

use crate::shop::Shop;

/// Writes `MARK.csv`, in which users 0, 1, ... each have the list `MARK-0` to `MARK-4`.
fn write_lists(shop: &Shop, mark: &str, users: usize) {
    let mut table = "user,rank,item\n".to_owned();
    (0..users * 5).for_each(|row| writeln!(table, "{},{},{mark}-{}", row / 5, row % 5 + 1, row % 5).unwrap());
    shop.write(&format!("{mark}.csv"), table);
}

fn list_of(mark: &str) -> Vec<String> {
    (0..5).map(|i| format!("{mark}-{i}")).collect()
}

/// A shop that uses this store, and has the tables `a.csv` and `b.csv`.
fn shop_on(url: &str, users: usize) -> Shop {
    let mut shop = Shop::new();
    shop.env.push(("RECOFLOW_STORE".into(), url.into()));
    ["a", "b"].iter().for_each(|mark| write_lists(&shop, mark, users));
    shop
}

fn shelf(url: &str) -> Shelf {
    Shelf::open(url, Path::new(""), "recoflow").unwrap()
}

fn served(shelf: &Shelf, user: usize) -> Vec<String> {
    shelf.list_for(&user.to_string()).unwrap().unwrap().items
}
