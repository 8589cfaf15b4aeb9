//! A reader sees one whole generation, whatever happens to the publisher or to the store.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use recoflow_publisher::{Batch, Generation, Measures, Op, Patience, Shelf, Subject, wait};

use super::{list_of, served, shelf, shop_on, write_lists};
use crate::servers::{RedisCluster, Sentinel, Server};
use crate::shop::{Shop, signal, wait_until};

const USERS: usize = 3000;

/// Reads some users' lists as the manual says, and asserts that they all come from one table.
fn read_one_generation(shelf: &Shelf) {
    let generation = wait(shelf.current()).unwrap().unwrap();
    let users = [0, USERS - 1].into_iter().chain((0..30).map(|_| fastrand::usize(..USERS)));
    let gets = users.map(|user| Op::Get(shelf.list_key(&generation, Subject::User, &user.to_string())));
    let lists = Vec::from_iter(wait(shelf.run(gets.collect())).unwrap().into_iter().map(|reply| reply.text()));
    let is_whole = |mark: &&str| lists.iter().all(|list| *list == Some(serde_json::json!(list_of(mark)).to_string()));
    // A reader that stalls through two publishes finds its generation gone, and starts again.
    assert!(["a", "b"].iter().any(is_whole) || !wait(shelf.kept()).unwrap().contains(&generation), "{lists:?}");
}

fn kill_publishes(shop: &Shop, shelf: &Shelf, kills: usize) {
    let began = Instant::now();
    shop.ok("publish a.csv");
    let (mut span, is_done) = (began.elapsed(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let publisher = scope.spawn(|| {
            let (mut killed, mut rounds) = (0, 0);
            while killed < kills {
                let (mark, before) = (["b", "a"][rounds % 2], wait(shelf.current()).unwrap());
                let mut publish = shop.command(&format!("publish {mark}.csv")).stdout(Stdio::null()).spawn().unwrap();
                std::thread::sleep(span.mul_f64(fastrand::f64()));
                publish.kill().unwrap();
                let code = publish.wait().unwrap().code();
                assert!(code.is_none_or(|code| code == 0 && served(shelf, 0) == list_of(mark)));
                // The points follow the machine's speed, so that they fall on both sides of the pointer's move.
                span = span.mul_f64(if wait(shelf.current()).unwrap() == before { 1.05 } else { 0.9 });
                (killed, rounds) = (killed + usize::from(code.is_none()), rounds + 1);
            }
        });
        let reader = scope.spawn(|| {
            while !is_done.load(Relaxed) {
                read_one_generation(shelf);
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let published = publisher.join();
        is_done.store(true, Relaxed);
        assert!(published.is_ok() && reader.join().is_ok());
    });
    shop.ok("publish a.csv");
    let mut keys = std::collections::HashSet::new();
    let collect = async |some| {
        keys.extend(some);
        Ok(())
    };
    wait(shelf.scan("g", collect)).unwrap();
    assert_eq!(keys.len(), 2 * (USERS + 2));
}

#[test]
fn fifty_kills_tear_no_list_in_redis() {
    let redis = Server::redis();
    kill_publishes(&shop_on(&redis.redis_url(), USERS), &shelf(&redis.redis_url()), 50);
    assert!(!redis.ask::<String>("INFO commandstats").contains("cmdstat_keys"));
}

#[test]
fn kills_tear_no_list_in_a_cluster() {
    let cluster = RedisCluster::start();
    kill_publishes(&shop_on(&cluster.url(), USERS), &shelf(&cluster.url()), 15);
}

#[test]
fn the_embedded_store_keeps_what_it_acknowledged_through_kills() {
    let shop = shop_on("embedded", USERS);
    kill_publishes(&shop, &Shelf::open("embedded", &shop.path("recoflow-data/store"), "recoflow").unwrap(), 25);
}

fn used_memory(redis: &Server) -> usize {
    redis.ask::<redis::InfoDict>("INFO memory").get("used_memory").unwrap()
}

#[test]
fn fifty_publishes_leave_memory_level() {
    let redis = Server::redis();
    let shop = shop_on(&redis.redis_url(), USERS);
    let sizes = [(); 50].map(|()| (shop.ok("publish a.csv"), redis.ask::<usize>("DBSIZE"), used_memory(&redis)));
    assert!(sizes[1..].iter().all(|size| size.1 == sizes[1].1));
    assert!(sizes[49].2 < sizes[4].2 + sizes[4].2 / 10, "{} bytes grew to {}", sizes[4].2, sizes[49].2);
    assert_eq!(
        redis.ask::<redis::InfoDict>("INFO keyspace").get::<String>("db0").unwrap().split(',').nth(1),
        Some("expires=0")
    );
}

fn add(generation: &Generation<'_>, users: std::ops::Range<usize>) -> recoflow_publisher::Result<()> {
    let (mut batch, json) = (Batch::new(Subject::User), serde_json::json!(list_of("b")).to_string());
    users.for_each(|user| batch.push(&user.to_string(), json.as_bytes()));
    generation.add(&batch).and_then(|()| generation.flush())
}

/// Writes a generation of `b`, with `midway` between its halves, and tries to publish it.
fn publish_across(shelf: &Shelf, midway: impl FnOnce()) -> Result<(), String> {
    let mut generation = Generation::begin(shelf, Default::default()).unwrap();
    add(&generation, 0..50).unwrap();
    midway();
    let published = add(&generation, 50..100).and_then(|()| generation.go_live(&list_of("b"), Measures::default()));
    published.map(drop).map_err(|error| error.to_string())
}

#[test]
fn a_restart_midway_is_outlasted_or_refused() {
    let mut durable = Server::durable_redis();
    let kept = shelf(&durable.redis_url());
    publish_across(&kept, || durable.restart()).unwrap();
    assert_eq!([0, 99].map(|user| served(&kept, user)), [list_of("b"), list_of("b")]);

    // This one goes back to a snapshot, which has the first half's number taken but none of its lists.
    let mut redis = Server::redis();
    let (shop, shelf) = (shop_on(&redis.redis_url(), 100), shelf(&redis.redis_url()));
    shop.ok("publish a.csv");
    let mut generation = Generation::begin(&shelf, Default::default()).unwrap();
    redis.ask::<()>("SAVE");
    add(&generation, 0..100).unwrap();
    redis.restart();
    let error = generation.go_live(&list_of("b"), Measures::default()).unwrap_err();
    assert!(error.to_string().contains("100 lists went missing"), "{error}");
    assert_eq!(served(&shelf, 99), list_of("a"));

    assert!(publish_across(&shelf, || redis.ask("FLUSHALL")).unwrap_err().contains("lost recent writes"));
    assert_eq!(redis.ask::<usize>("DBSIZE"), 0);
}

#[test]
fn replicas_have_it_all_before_the_pointer_moves_and_a_failover_is_followed() {
    let mut servers = Sentinel::start();
    let (shop, shelf) = (shop_on(&servers.url(), 100), shelf(&servers.url()));
    shop.ok("publish a.csv");
    let hasty = shelf.with_patience(Patience { limit: Duration::from_secs(2), retries: 1 });
    let error = publish_across(&hasty, || signal(servers.replica.child.id(), "STOP")).unwrap_err();
    signal(servers.replica.child.id(), "CONT");
    assert!(error.contains(&format!("the replica {}", servers.replica.address())), "{error}");
    assert_eq!(served(&shelf, 0), list_of("a"));

    publish_across(&shelf, || {
        wait_until("the replica has the first half", || servers.replica.ask("EXISTS recoflow:g3:user:49"));
        servers.primary.kill();
    })
    .unwrap();
    assert_eq!(servers.replica.ask::<String>("GET recoflow:current"), "g3");
    assert_eq!([0, 99].map(|user| served(&shelf, user)), [list_of("b"), list_of("b")]);
}

#[test]
fn a_slot_can_move_while_it_is_in_use() {
    let cluster = RedisCluster::start();
    let (shelf, nodes) = (shelf(&cluster.url()), &cluster.nodes);
    shop_on(&cluster.url(), 100).ok("publish a.csv");
    let slot: usize = nodes[0].ask("CLUSTER KEYSLOT recoflow:current");
    let from = nodes.iter().position(|node| node.try_ask::<String>("GET recoflow:current").is_ok()).unwrap();
    let (from, to) = (&nodes[from], &nodes[(from + 1) % 3]);
    let [from_id, to_id] = [from, to].map(|node| node.ask::<String>("CLUSTER MYID"));
    to.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
    from.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    for key in from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 100")) {
        from.ask::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port));
    }
    assert_eq!(served(&shelf, 0), list_of("a"));
    publish_across(&shelf, || {
        [to, from].iter().for_each(|node| node.ask(&format!("CLUSTER SETSLOT {slot} NODE {to_id}")))
    })
    .unwrap();
    assert_eq!(to.ask::<String>("GET recoflow:current"), "g2");
}

#[test]
fn a_server_that_hangs_or_is_down_fails_calls_promptly_and_then_serves_again() {
    let mut redis = Server::durable_redis();
    let shelf = shelf(&redis.redis_url()).with_patience(Patience::PROMPT);
    let count = || wait(shelf.one(Op::Increment(shelf.key("count"), "n".into(), 1))).map(|reply| reply.number());
    assert_eq!(count().unwrap(), 1);
    signal(redis.child.id(), "STOP");
    assert!(wait(shelf.current()).unwrap_err().to_string().contains("does not answer"));
    redis.kill();
    assert!(count().is_err());
    redis.restart();
    assert_eq!(count().unwrap(), 2);
}

#[test]
fn what_does_not_fit_is_refused_before_it_is_written() {
    let redis = Server::redis();
    let (shop, shelf) = (shop_on(&redis.redis_url(), 100), shelf(&redis.redis_url()));
    write_lists(&shop, "big", 20_000);
    shop.ok("publish a.csv");
    let (keys, used) = (redis.ask::<usize>("DBSIZE"), used_memory(&redis));
    redis.ask::<()>(&format!("CONFIG SET maxmemory {}", used + 2_000_000));
    redis.ask::<()>("CONFIG RESETSTAT");
    shop.fails("publish big.csv", 1, &["maxmemory", "MB"]);
    assert!(!redis.ask::<String>("INFO commandstats").contains("cmdstat_mset"));

    // Running out midway is no worse.
    let error = publish_across(&shelf, || redis.ask("CONFIG SET maxmemory 1")).unwrap_err();
    assert!(error.contains("OOM"), "{error}");
    assert_eq!((redis.ask::<usize>("DBSIZE"), served(&shelf, 0)), (keys, list_of("a")));

    // There is room for one such generation, which a killed publish has taken.
    redis.ask::<()>(&format!("CONFIG SET maxmemory {}", used + 5_000_000));
    let killed = Generation::begin(&shelf, Default::default()).unwrap();
    (0..20).for_each(|i| add(&killed, i * 1000..(i + 1) * 1000).unwrap());
    std::mem::forget(killed);
    let before = used_memory(&redis) - used;
    let estimate = shop.ok("publish big.csv")["published"]["bytes"].as_u64().unwrap() as usize;
    assert!((before * 3 / 4..before * 3 / 2).contains(&estimate), "{estimate} for {before}");
}

#[test]
fn a_policy_that_could_evict_lists_is_refused() {
    let redis = Server::redis_with("maxmemory 100mb\nmaxmemory-policy allkeys-lru");
    let shop = shop_on(&redis.redis_url(), 10);
    shop.fails("publish a.csv", 1, &["allkeys-lru", "--allow-eviction"]);
    shop.ok("publish a.csv --allow-eviction");
    redis.ask::<()>("CONFIG SET maxmemory-policy volatile-lru");
    shop.ok("publish a.csv");
}
