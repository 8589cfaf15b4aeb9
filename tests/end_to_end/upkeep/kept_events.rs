//! The events that a run keeps for the next.

use std::fs::File;

use serde_json::Value;

use crate::servers::Server;
use crate::shop::Shop;

fn unchanged(report: &Value) -> u64 {
    report["counts"]["log files unchanged, and not read again"].as_u64().unwrap_or(0)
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
        unchanged(&report)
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

#[test]
fn an_edit_that_keeps_a_files_size_and_time_is_read() {
    let shop = Shop::new();
    shop.write("logs/1.csv", "user,item\nU,A\nV,A\n").write("logs/2.csv", "user,item\nV,B\n");
    shop.ok("run logs --ranking als");
    assert_eq!(shop.ok("show U")["items"][0]["id"], "B");

    let modified = shop.path("logs/2.csv").metadata().unwrap().modified().unwrap();
    shop.write("logs/2.csv", "user,item\nV,C\n");
    File::open(shop.path("logs/2.csv")).unwrap().set_modified(modified).unwrap();
    assert_eq!(unchanged(&shop.ok("run logs --ranking als")), 1);
    assert_eq!(shop.ok("show U")["items"][0]["id"], "C");
}

#[test]
fn removing_the_last_file_leaves_the_others_kept() {
    let shop = Shop::new();
    (1..=3).for_each(|day| _ = shop.write(&format!("logs/{day}.csv"), format!("user,item\nU,A\nV,{day}\n")));
    let retrain = || unchanged(&shop.ok("run logs --ranking als"));
    assert_eq!(retrain(), 0);
    std::fs::remove_file(shop.path("logs/3.csv")).unwrap();
    assert_eq!([retrain(), retrain()], [2, 2]);
}
