//! Whatever goes wrong gives one message, and leaves the live lists and earlier outputs as they were.

use std::process::Stdio;

use crate::servers::{PASSWORD, Server, free_port};
use crate::shop::{Shop, refusal, signal, wait_until};

#[test]
fn bad_runs_leave_the_live_lists_alone() {
    let (shop, redis) = (Shop::generated(100_000), Server::redis());
    for store in ["embedded".to_owned(), redis.redis_url()] {
        shop.ok(&format!("run shop/events.csv --rank 8 --store {store}"));
        let before = shop.ok(&format!("show 1 --store {store}"));
        for (log, code, words) in [
            ("", 1, "empty"),
            ("user,item\n", 1, "empty"),
            ("user,thing\nU,A\n", 2, "no item column"),
            ("user,item,action\nU,A,ping\n", 1, "`ping`"),
        ] {
            shop.write("bad.csv", log).fails(&format!("run bad.csv --store {store}"), code, &[words]);
        }
        shop.fails(&format!("run missing.csv --store {store}"), 1, &["missing.csv"]);
        shop.write("bad.csv", "user,rank,item\nU,1,A\nV,first,A\n").fails(
            &format!("publish bad.csv --store {store}"),
            1,
            &["line 3"],
        );

        // A limit on the size of files fails a write as a full disk does.
        let limited =
            format!("trap '' XFSZ; ulimit -f 400; exec \"$0\" run shop/events.csv --out lists.csv --store {store}");
        refusal(
            shop.program("sh").args(["-c", &limited, env!("CARGO_BIN_EXE_recoflow")]).output().unwrap(),
            1,
            &["cannot"],
        );
        assert!(!shop.path("lists.csv").exists() && !shop.has_drafts());
        assert_eq!(shop.ok(&format!("show 1 --store {store}")), before);
    }

    let (keys, used) = (
        redis.ask::<usize>("DBSIZE"),
        redis.ask::<redis::InfoDict>("INFO memory").get::<usize>("used_memory").unwrap(),
    );
    redis.ask::<()>(&format!("CONFIG SET maxmemory {}", used + 500_000));
    shop.fails(&format!("run shop/events.csv --rank 8 --store {}", redis.redis_url()), 1, &["OOM"]);
    assert_eq!(redis.ask::<usize>("DBSIZE"), keys);
}

#[test]
fn an_unreachable_redis_fails_before_the_work_and_keeps_its_password() {
    let (shop, port) = (Shop::new(), free_port());
    shop.write("log.csv", "user,item\nU,A\n");
    let message = shop.fails(
        &format!("run log.csv --store redis://:{PASSWORD}@127.0.0.1:{port}"),
        1,
        &[&format!("127.0.0.1:{port}")],
    );
    assert!(!message.contains(PASSWORD) && !shop.path("recoflow-data/model").exists());
    assert!(
        !shop
            .settings(&format!("store = 'redis://:{PASSWORD}@host'"))
            .fails("status", 2, &["line 1"])
            .contains(PASSWORD)
    );
}

#[test]
fn ctrl_c_leaves_the_earlier_output_and_no_draft() {
    let shop = Shop::generated(100_000);
    shop.ok("train ratings.parquet --out model --rank 4");
    let before = shop.fingerprint("model");
    let training =
        shop.command("train ratings.parquet --out model --iterations 100000").stderr(Stdio::piped()).spawn().unwrap();
    wait_until("training has begun", || shop.has_drafts());
    signal(training.id(), "INT");
    refusal(training.wait_with_output().unwrap(), 130, &["interrupted"]);
    assert!(!shop.has_drafts() && shop.fingerprint("model") == before);
}

#[test]
fn outputs_replace_only_what_recoflow_wrote() {
    let shop = Shop::generated(10_000);
    for _ in 0..2 {
        shop.ok("rate shop/events.csv --out ratings");
        shop.ok("train ratings --out model --rank 4");
    }
    shop.write("model/notes.txt", "mine").write("keras/model.json", "{}");
    for folder in ["model", "keras", "shop", "ratings.parquet", "."] {
        shop.fails(&format!("train ratings --out {folder}"), 2, &["refusing to replace"]);
    }
    shop.fails("rate shop/events.csv --out ./shop/events.csv", 2, &["also an input"]);
    shop.fails("rate shop/events.csv --out ratings.xlsx", 2, &[".parquet"]);
    assert_eq!(shop.read("model/notes.txt"), "mine");
}

#[test]
fn a_model_that_is_incomplete_or_from_the_future_is_refused() {
    let shop = Shop::generated(10_000);
    shop.ok("train ratings.parquet --out model --rank 4");
    let (manifest, recommend) = (shop.read("model/model.json"), "recommend model --out lists.csv");
    shop.write("model/model.json", manifest.replace("\"version\": 1", "\"version\": 2")).fails(
        recommend,
        1,
        &["version 2"],
    );
    shop.write("model/model.json", manifest.replace("\"rank\": 4", "\"rank\": 5")).fails(recommend, 1, &["damaged"]);
    std::fs::remove_dir_all(shop.write("model/model.json", manifest).path("model/seen")).unwrap();
    shop.fails(recommend, 1, &["incomplete"]);
    shop.fails("recommend shop --out lists.csv", 1, &["not a model"]);
}
