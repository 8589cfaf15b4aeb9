//! The quality gate.

use serde_json::Value;

use super::{shop_on, write_lists};
use crate::shop::{Shop, refusal, text};

const QUICK: &str = "--ranking als --rank 8 --iterations 3 --top 10";

/// The header and the first of every `step` rows.
fn thinned(log: &str, step: usize) -> String {
    log.split_inclusive('\n').step_by(step).collect()
}

#[test]
fn half_a_log_is_refused_until_it_is_forced() {
    let shop = Shop::generated(20_000);
    let (log, run) = (shop.read("shop/events.csv"), format!("run log.csv {QUICK}"));
    shop.write("log.csv", &log).ok(&run);
    let (model, shown) = (shop.fingerprint("recoflow-data/model"), shop.ok("show 1"));

    let output = shop.write("log.csv", thinned(&log, 2)).command(&format!("{run} --out lists.csv")).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    refusal(output, 3, &["events", "-50%", "--force"]);
    assert_eq!([&report["run"]["outcome"], &report["gate"]["checks"][0]["finding"]], ["refused", "failed"]);
    assert!(
        shop.fingerprint("recoflow-data/model") == model
            && shop.ok("show 1") == shown
            && !shop.path("lists.csv").exists()
    );
    // Under another name it is still this shop's log.
    shop.write("sample.csv", thinned(&log, 2)).fails(&format!("run sample.csv {QUICK}"), 3, &["events"]);

    shop.ok(&format!("{run} --force"));
    shop.ok(&run);
    let outcomes =
        shop.ok("status")["runs"].as_array().unwrap().iter().map(|run| run["outcome"].clone()).collect::<Vec<_>>();
    assert_eq!(outcomes, ["published", "forced", "refused", "refused", "published"]);
    shop.write("other.csv", "user,item\nU,A\nV,B\n").ok("run other.csv");
}

#[test]
fn a_small_log_does_not_trip_it() {
    let shop = Shop::new();
    shop.ok("generate --users 40 --items 30 --events 600 --out shop");
    let reports = [1, 2, 3].map(|seed| shop.ok(&format!("run shop/events.csv --rank 2 --seed {seed}")));
    let quality = reports[2]["gate"]["checks"].as_array().unwrap().last().unwrap();
    assert_eq!([&quality["name"], &quality["finding"]], ["quality", "skipped"]);
    shop.write("log.csv", "user,item\nU,A\nV,B\nW,A\nX,B\n").ok("run log.csv");
    shop.write("log.csv", "user,item\nU,A\nV,B\n").ok("run log.csv");
}

#[test]
fn a_model_that_has_learned_nothing_or_overflowed_is_refused() {
    let shop = Shop::generated(100_000);
    shop.fails("run shop/events.csv --ranking als --rank 8 --iterations 2 --alpha 1e38", 3, &["finite"]);
    shop.settings("[ranking]\ntune = false\nsources = ['als']\n");
    shop.fails(
        "run shop/events.csv --ranking fixed --rank 8 --iterations 1 --objective spark-explicit",
        3,
        &["baseline"],
    );
    assert!(shop.ok("status")["live"].is_null() && !shop.path("recoflow-data/model").exists());
}

#[test]
fn a_bare_table_is_held_to_its_counts() {
    let shop = shop_on("embedded", 1000);
    shop.ok("publish a.csv");
    write_lists(&shop, "b", 500);
    shop.fails("publish b.csv", 3, &["users", "500 against 1,000"]);
    let varied = (0..800).map(|user| format!("{user},1,{user}\n"));
    shop.write("varied.csv", "user,rank,item\n".to_owned() + &varied.collect::<String>()).ok("publish varied.csv");
    shop.fails("publish a.csv", 3, &["coverage"]);
    shop.settings("[gate]\nmax_coverage_fall = 30").fails("publish a.csv", 2, &["from 0 to 1"]);
    shop.settings("[gate]\nenabled = false").ok("publish a.csv");
}

#[test]
fn plain_als_is_held_to_its_counts_and_the_report_says_that_quality_was_not_checked() {
    let shop = Shop::generated(20_000);
    let reports = [(); 2].map(|()| shop.ok(&format!("run shop/events.csv {QUICK}")));
    let checks = reports[1]["gate"]["checks"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(checks.map(|check| format!("{} {}", text(&check["name"]), text(&check["finding"])))),
        ["events passed", "users passed", "coverage passed", "quality skipped"]
    );
}
