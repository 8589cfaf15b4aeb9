//! `forget`, and the route that does the same.

use std::fs::{self, File};
use std::process::Stdio;

use serde_json::{Value, json};

use super::client::{Serving, customers, ids, shop_on, train};
use super::experiments::SPLIT;
use crate::servers::Server;
use crate::shop::{Shop, report, wait_until};

const USER: &str = "ada.lovelace";

/// Two generations that know [`USER`].
fn prepare(shop: &Shop) {
    train(shop, SPLIT);
    let known = format!("\n{},", customers(shop)[30].0);
    for table in ["shop/events.csv", "shop/users.csv"] {
        shop.write(table, shop.read(table).replace(&known, &format!("\n{USER},")));
    }
    (0..2).for_each(|_| drop(shop.ok("run")));
}

fn is_in_model(shop: &Shop) -> bool {
    let lists = shop.lists("recommend recoflow-data/model --top 1", ["user", "item"]);
    assert!(lists.len() > 200);
    lists.contains_key(USER)
}

/// The keys that have the user in their name or value.
fn traces(redis: &Server) -> Vec<String> {
    redis.ask::<()>("CONFIG SET rdbcompression no");
    let mut connection = redis::Client::open(redis.redis_url()).unwrap().get_connection().unwrap();
    let is_trace = |key: &String| {
        // A stream keeps a deleted entry's bytes until its block is freed, so its entries are read instead.
        let entries =
            redis::cmd("XRANGE").arg(key).arg("-").arg("+").query::<Vec<(String, Vec<Vec<u8>>)>>(&mut connection);
        let bytes = match entries {
            Ok(entries) => entries.into_iter().flat_map(|(_, fields)| fields.concat()).collect(),
            Err(_) => redis::cmd("DUMP").arg(key).query::<Vec<u8>>(&mut connection).unwrap(),
        };
        key.contains(USER) || String::from_utf8_lossy(&bytes).contains(USER)
    };
    redis.ask::<Vec<String>>("KEYS *").into_iter().filter(is_trace).collect()
}

#[test]
fn the_route_leaves_no_trace_and_retrains_bring_none_back() {
    let redis = Server::redis();
    let shop = shop_on(&redis.redis_url());
    prepare(&shop);
    let serving = Serving::start(&shop);
    (0..19).for_each(|_| drop(serving.page(USER, json!({"count": 2}))));
    let page = serving.page(USER, json!({"count": 2}));
    let bystander = serving.page("bystander", json!({}));
    serving.send(&format!("PUT /v1/users/{USER}"), json!({"age": 36})).ok();
    let item = &page["items"][0];
    serving
        .send("POST /v1/events", json!([{"user": USER, "item": item["id"], "action": "click", "token": item["token"]}]))
        .ok();
    wait_until("the click is applied", || traces(&redis).iter().any(|key| key.contains(":live:")));
    assert!(is_in_model(&shop));

    serving.send(&format!("DELETE /v1/users/{USER}"), Value::Null).ok();
    assert_eq!(traces(&redis), [""; 0]);
    assert!(!is_in_model(&shop));
    let found = shop.program("grep").args(["-rlF", USER, "recoflow-data"]).output().unwrap();
    assert_eq!((found.status.code(), String::from_utf8_lossy(&found.stdout)), (Some(1), "".into()));
    let variants = serving.get("/v1/experiments/split")["variants"].take();
    let sum = |name: &str| [0, 1].map(|i| variants[i]["outcomes"][name].as_u64().unwrap()).iter().sum::<u64>();
    assert_eq!([sum("users"), sum("exposures"), sum("clicks")], [1, 10, 0]);
    assert_eq!(ids(&serving.page("bystander", json!({"timestamp": bystander["timestamp"]}))), ids(&bystander));

    serving.follow(&shop.ok("run"));
    assert_eq!(traces(&redis), [""; 0]);
    assert!(!is_in_model(&shop) && serving.log.lock().unwrap().iter().all(|line| !line.contains(USER)));
}

#[test]
fn the_command_reaches_the_generation_that_a_rollback_brings_back() {
    let shop = Shop::new();
    prepare(&shop);
    let other = customers(&shop).swap_remove(5).0;
    let others_list = || shop.lists("recommend recoflow-data/model --top 5", ["user", "item"]).remove(&other).unwrap();
    let before = others_list();
    assert_eq!(shop.ok(&format!("show {USER}"))["source"], "user");
    assert_eq!(shop.ok(&format!("forget {USER}"))["models"], 1);
    assert_eq!(shop.ok(&format!("show {USER}"))["source"], "hot");
    shop.ok("rollback");
    assert_eq!(shop.ok(&format!("show {USER}"))["source"], "hot");
    assert!(!is_in_model(&shop) && others_list() == before);
    let again = shop.ok(&format!("forget {USER}"));
    assert!(again["models"] == 0 && again["had_list"] == false);
    assert!(shop.ok(&format!("forget {USER} --prefix typo"))["had_list"].is_null());
}

#[test]
fn it_works_before_the_first_publish() {
    let redis = Server::redis();
    let shop = shop_on(&redis.redis_url());
    let serving = Serving::start(&shop);
    let events =
        [(USER, "A"), ("other", "B")].map(|(user, item)| json!({"user": user, "item": item, "action": "click"}));
    serving.send("POST /v1/events", json!(events)).ok();
    wait_until("the click is applied", || traces(&redis).iter().any(|key| key.contains(":live:")));
    wait_until("the other item is offered", || ids(&serving.page(USER, json!({}))) == ["B"]);
    shop.ok(&format!("forget {USER}"));
    assert_eq!(traces(&redis), [""; 0]);
}

#[test]
fn it_waits_for_a_run_that_replaces_the_model_and_erases_from_the_new_one() {
    let shop = Shop::new();
    prepare(&shop);
    shop.ok("run --dir later --rank 5");
    let newer = shop.read("later/model/model.json");
    assert_ne!(shop.read("recoflow-data/model/model.json"), newer);

    // The test plays the run, which holds this lock for its swap.
    let turn = File::create(shop.path("recoflow-data/erasure.lock")).unwrap();
    turn.lock().unwrap();
    let mut erasure = shop.command(&format!("forget {USER}")).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the store is done", || shop.ok(&format!("show {USER}"))["source"] == "hot");
    assert!(is_in_model(&shop) && erasure.try_wait().unwrap().is_none());
    fs::remove_dir_all(shop.path("recoflow-data/model")).unwrap();
    fs::rename(shop.path("later/model"), shop.path("recoflow-data/model")).unwrap();
    drop(turn);

    assert_eq!(report(erasure.wait_with_output().unwrap())["models"], 1);
    let settings = |manifest: &str| serde_json::from_str::<Value>(manifest).unwrap()["settings"].take();
    assert_eq!(settings(&shop.read("recoflow-data/model/model.json")), settings(&newer));
    assert!(!is_in_model(&shop));
}

#[test]
fn only_the_rejected_rows_that_name_the_user_go() {
    let shop = Shop::new();
    let good = String::from_iter((0..2000).map(|n| format!("u{},i{},2024-03-01\n", n % 50, n % 31)));
    shop.write("log.csv", format!("user,item,time\n{good}hat,cap,u4\nhat,cap,u41\n")).ok("rate log.csv --out ratings");
    assert_eq!(shop.rows("recoflow-data/rejects.jsonl").len(), 2);
    shop.ok("forget u4");
    let left = shop.read("recoflow-data/rejects.jsonl");
    assert!(left.lines().count() == 1 && left.contains("u41"), "{left}");
}
