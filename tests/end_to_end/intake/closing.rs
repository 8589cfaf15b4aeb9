//! The loop, with the real binary: what is posted or streamed is what the next job reads.

use std::io::Write;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::Host;
use super::kafka::Cluster;
use crate::servers::Server;
use crate::serving::client::Serving;
use crate::shop::{PLAIN, Shop, ratings, signal, wait_until};

fn stop(child: &mut Child) {
    signal(child.id(), "TERM");
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_shop_with_nothing_but_posted_events_can_run() {
    let (mut shop, (_s3, env)) = (Shop::new(), Server::s3());
    shop.env = env;
    for (dir, archive) in [("near", ""), ("far", "archive = 's3://shop/archive'")] {
        let posted =
            "[log]\nname = 'posted'\nactions = { tap = 'view' }\ndrop = [{ column = 'agent', pattern = 'bot' }]";
        let settings = format!("dir = '{dir}'\n{posted}\n[stream]\n{archive}\n{PLAIN}");
        shop.settings(&settings).fails("run", 1, &["no events yet"]);
        let mut service = Serving::start(&shop);
        let post = |events: Value| service.send("POST /v1/events", events);
        let once = json!({"user": "ann", "item": "hat", "action": "cart", "event_id": "1"});
        let again = json!({"user": "bob", "item": "hat", "action": "tap"});
        let robot = json!({"user": "crawler", "item": "hat", "action": "view", "agent": "a bot"});
        let new = json!({"user": "bob", "item": "cap", "action": "zoom"});
        for _ in 0..2 {
            assert_eq!(post(json!([once, again, robot, new])).ok(), json!({"stored": 3, "dropped": 1}));
        }
        stop(&mut service.child);
        assert_eq!(shop.path(dir).join("archive").exists(), archive.is_empty());
        assert_eq!(shop.rate("").0, ratings(&[("ann", "hat", 3.0), ("bob", "hat", 2.0)]));

        // The action that had no weight was kept. A run needs nobody to have archived for it.
        shop.settings(&format!("{settings}weights = {{ view = 1, cart = 3, zoom = 0.25 }}"));
        let service = Serving::start(&shop);
        assert!(service.send("POST /v1/events", json!([{"user": "cy", "item": "cap", "action": "view"}])).status < 300);
        drop(service);
        assert_eq!(shop.ok("run")["rating"]["users"], 3);
        assert_eq!(shop.rate("").0[&("bob".into(), "cap".into())], 0.5);
    }
}

#[test]
fn events_from_every_source_give_the_ratings_of_their_log_however_often_the_stream_is_killed() {
    const ROUNDS: usize = 5;
    const EACH: usize = 600;
    let (shop, redis, mut random) = (Shop::new(), Server::redis(), fastrand::Rng::with_seed(9));
    let mut kafka = Cluster::start(&shop, None);
    let mut event = || {
        let mut event = json!({
            "user": format!("u{}", random.u8(..40)),
            "item": format!("i{}", random.u8(..30)),
            "action": (["view", "click", "cart", "uncart", "buy", "refund", "zoom"][random.usize(..7)]),
            "time": 1_700_000_000_000 + random.u64(..9_000_000_000),
        });
        match random.u8(..10) {
            0 => event["quantity"] = json!(random.i8(-3..4)),
            1 => event["rating"] = json!(random.u8(..11) as f32 / 2.0),
            2 => event["event_id"] = json!(random.u8(..3)),
            _ => {}
        }
        event.to_string()
    };
    let (store, bus) = (format!("store.url = '{}'", redis.redis_url()), kafka.source(""));
    let queue = format!("[[log]]\nname = 'queue'\nredis = {{ url = '{}', key = 'queue' }}", redis.redis_url());
    let web = "[[log]]\nname = 'web'\npaths = ['app.log']\nfollow = true";
    let settings = format!("{store}\nstream.archive_every = '1s'\n{bus}\n{queue}\n{web}");
    let host = Host::new(shop.settings(&settings), &settings);
    let start = || shop.command("stream").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

    let mut all = Vec::new();
    for round in 0..ROUNDS {
        let (mut stream, before) = (start(), host.deliveries());
        let [to_kafka, to_redis, to_file] = [(); 3].map(|()| Vec::from_iter((0..EACH).map(|_| event())));
        kafka.send("lz4", to_kafka.clone());
        let mut pipe = redis::pipe();
        to_redis.iter().for_each(|event| _ = pipe.cmd("XADD").arg(&["queue", "*", "event", event]));
        let mut file = std::fs::File::create(shop.path("app.log")).unwrap();
        file.write_all((to_file.join("\n") + "\n").as_bytes()).unwrap();
        pipe.exec(&mut redis::Client::open(redis.redis_url()).unwrap().get_connection().unwrap()).unwrap();
        wait_until("the file is being read", || {
            let mut is_begun = false;
            host.each_delivery(|_, _, e| is_begun |= e.source == "web" && to_file[0].contains(&e.time.to_string()));
            is_begun && host.deliveries() > before
        });
        stream.kill().unwrap();
        stream.wait().unwrap();
        std::fs::rename(shop.path("app.log"), shop.path(&format!("app.log.{round}"))).unwrap();
        all.extend([to_kafka, to_redis, to_file].concat());
    }
    let mut stream = start();
    wait_until("every event has arrived", || {
        let mut times = std::collections::BTreeSet::new();
        host.each_delivery(|_, _, event| _ = times.insert(event.time));
        times.len() == all.len()
    });
    stop(&mut stream);
    // A killed copy may still hold the archive, which a run waits for.
    shop.ok("run");

    let (streamed, _) = shop.rate("");
    let plain = Shop::new();
    plain.write("log.jsonl", all.join("\n"));
    assert_eq!(streamed, plain.rate("log.jsonl").0);
}
