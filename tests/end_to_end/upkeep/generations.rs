//! Rollback, the key template, erased users, and workers that publish.

use std::process::Stdio;

use recoflow_publisher::{Batch, Generation, Measures, Op, Shelf, Subject, Terms, wait};
use serde_json::json;

use super::{list_of, served, shelf, shop_on, write_lists};
use crate::servers::{PASSWORD, RedisCluster, Server};
use crate::shop::{Shop, report, signal, wait_until};

#[test]
fn rollback_pauses_retrains_until_resume() {
    let shop = shop_on("embedded", 3);
    shop.write("log.csv", "user,item\nU,A\nV,B\n").fails("rollback", 1, &["no earlier generation"]);
    ["a", "b"].iter().for_each(|mark| drop(shop.ok(&format!("publish {mark}.csv"))));
    let status = shop.ok("rollback");
    assert_eq!(
        [&status["live"]["generation"], &status["spare"], &status["runs"][0]["outcome"]],
        ["g1", "g2", "rolled_back"]
    );
    assert_eq!(shop.ok("show 0")["items"][0]["id"], "a-0");
    shop.fails("rollback", 1, &["no earlier generation"]);

    shop.fails("run log.csv", 3, &["paused", "resume"]);
    shop.ok("run log.csv --force");
    assert!(shop.ok("status")["paused"].is_number() && shop.ok("resume")["paused"].is_null());
    shop.ok("run log.csv");
}

#[test]
fn status_fails_past_a_maximum_age() {
    let shop = shop_on("embedded", 3);
    shop.fails("status --max-age 1h", 1, &["nothing is published"]);
    shop.ok("publish a.csv");
    shop.ok("status --max-age 1h");
    wait_until("it is old", || shop.ok("status")["age_seconds"].as_u64() > Some(1));
    shop.settings("[schedule]\nmax_age = '1s'").fails("status", 1, &["g1 is older than 1s"]);
}

fn erase(shelf: &Shelf, user: &str) {
    let time = recoflow_data::time::now().to_string().into_bytes();
    wait(shelf.one(Op::SetField(shelf.erased_key(), Shelf::erased_field(user), time))).unwrap();
    wait(shelf.remove_user(user)).unwrap();
}

#[test]
fn the_key_template_follows_the_live_generation() {
    let cluster = RedisCluster::start();
    let (shop, shelf) = (shop_on(&cluster.url(), 12), shelf(&cluster.url()));
    let ask = |line: &str| cluster.nodes.iter().find_map(|node| node.try_ask::<Vec<String>>(line).ok()).unwrap();
    write_lists(&shop, "b", 11);
    shop.settings("[store]\nkey_template = 'reco:{user}:items'").ok("publish a.csv");
    assert_eq!(ask("LRANGE reco:11:items 0 -1"), list_of("a"));
    shop.settings("[store]\nkey_template = 'reco:{user}:items'\nkey_type = 'sorted_set'").ok("publish b.csv");
    assert_eq!([ask("ZREVRANGE reco:0:items 0 -1"), ask("ZREVRANGE reco:11:items 0 -1")], [list_of("b"), Vec::new()]);

    erase(&shelf, "5");
    shop.settings("").ok("rollback");
    assert_eq!([ask("ZREVRANGE reco:11:items 0 -1"), ask("ZREVRANGE reco:5:items 0 -1")], [list_of("a"), Vec::new()]);
    for template in ["reco", "{user}", "reco{user}", "recoflow:{user}"] {
        shop.settings(&format!("[store]\nkey_template = '{template}'")).fails("publish a.csv", 2, &["key_template"]);
    }
}

#[test]
fn an_erased_user_does_not_come_back() {
    let redis = Server::redis();
    let (shop, shelf) = (shop_on(&redis.redis_url(), 10), shelf(&redis.redis_url()));
    erase(&shelf, "3");
    let report = shop.settings("[store]\nkey_template = 'reco:{user}'").ok("publish a.csv");
    assert_eq!(report["counts"]["erased users left out"], 1);
    assert_eq!(redis.ask::<Vec<String>>("KEYS *:3"), [""; 0]);
    assert_eq!(redis.ask::<Vec<String>>("KEYS *:4").len(), 2);

    // These lists were made after 3 had come back with new events, and before 4 and 5 were erased.
    let terms = Terms { known_erasures: wait(shelf.erasures()).unwrap(), ..Terms::default() };
    let mut generation = Generation::begin(&shelf, terms).unwrap();
    erase(&shelf, "4");
    for mut batch in [Subject::User, Subject::History].map(Batch::new) {
        ["3", "4", "5"].iter().for_each(|user| batch.push(user, br#"["own"]"#));
        generation.add(&batch).unwrap();
    }
    erase(&shelf, "5");
    assert_eq!(generation.erased_users().unwrap(), ["4", "5"]);
    generation.go_live(&["hot".into()], Measures::default()).unwrap();
    shelf.follow_pointer().unwrap();
    assert_eq!((served(&shelf, 3), redis.ask::<Vec<String>>("KEYS *:[45]")), (vec!["own".into()], Vec::new()));
}

#[test]
fn a_user_who_is_erased_while_a_run_trains_is_in_neither_its_lists_nor_its_model() {
    let (mut shop, redis) = (Shop::generated(30_000), Server::redis());
    shop.env.push(("RECOFLOW_STORE".into(), redis.redis_url()));
    let run =
        shop.command("run shop/events.csv --ranking als --iterations 100").stdout(Stdio::piped()).spawn().unwrap();
    wait_until("it has begun", || redis.ask::<usize>("DBSIZE") > 0);
    signal(run.id(), "STOP");
    let forgotten = shop.command("forget 1").output().unwrap();
    signal(run.id(), "CONT");
    report(forgotten);
    report(run.wait_with_output().unwrap());
    assert_eq!(["1", "2"].map(|user| shop.ok(&format!("show {user}"))["source"].take()), ["hot", "user"]);
    let modelled = shop.lists("recommend recoflow-data/model --top 1", ["user", "item"]);
    assert!(!modelled.contains_key("1") && modelled.contains_key("2"));
}

#[test]
fn workers_write_their_own_lists_to_a_store_that_they_were_given() {
    let (shop, other) = (Shop::generated(20_000), Server::redis());
    let rights = "~* +@all";
    let redis =
        Server::redis_with(&format!("user worker on >{PASSWORD} {rights}\nuser driver on >{PASSWORD} {rights}"));
    let url = |user| format!("redis://{user}:{PASSWORD}@{}", redis.address());
    let flags = [
        format!("--store {}", url("worker")),
        format!("--root {}", url("worker")),
        format!("--store {}", other.redis_url()),
    ];
    let workers = flags.map(|flags| Server::worker(&shop, &flags));
    let run = |workers: &[Server]| {
        let workers = Vec::from_iter(workers.iter().map(Server::address)).join(",");
        let line =
            format!("run shop/events.csv --ranking als --rank 4 --top 5 --workers {workers} --store {}", url("driver"));
        let lists = shop.lists(&line, ["user", "item"]);
        let shelf = shelf(&redis.redis_url());
        lists.iter().for_each(|(user, items)| assert_eq!(&shelf.list_for(user).unwrap().unwrap().items, items));
        assert_eq!(json!(lists.len()), json!(shelf.status().unwrap().unwrap().users));
    };
    run(&workers);
    assert_eq!(other.ask::<usize>("DBSIZE"), 0);
    // The driver may now write the pointer and the generation's own keys, but no list.
    redis.ask::<()>("ACL SETUSER driver resetkeys %R~* ~*current* ~*:runs ~*:hot ~*:meta");
    run(&workers[..2]);
}

#[test]
fn lists_are_the_same_for_any_order_of_rows_and_any_number_of_files() {
    let (shop, users) = (Shop::new(), ["1", "12", "12345678", "123456789", "123456780"]);
    let item = |user: usize, rank: usize| format!("{}{rank}", "x".repeat(user * 4));
    // Each list is longer than a block of rows, so even the sorted table has it in pieces.
    let row = |i: usize| format!("{},{},{}\n", users[i / 40_000], item(i / 40_000, i % 40_000), i % 40_000);
    let mut rows = Vec::from_iter((0..200_000).map(row));
    shop.write("sorted/all.csv", "user,item,rank\n".to_owned() + &rows.concat());
    fastrand::Rng::with_seed(1).shuffle(&mut rows);
    for (i, some) in rows.chunks(70_000).enumerate() {
        shop.write(&format!("shuffled/{i}.csv"), "user,item,rank\n".to_owned() + &some.concat());
    }
    let shelf = Shelf::open("embedded", &shop.path("recoflow-data/store"), "recoflow").unwrap();
    for table in ["sorted", "shuffled"] {
        shop.ok(&format!("publish {table} --threads 3"));
        for (i, user) in users.iter().enumerate() {
            assert!(shelf.list_for(user).unwrap().unwrap().items.into_iter().eq((0..40_000).map(|rank| item(i, rank))));
        }
    }
}
