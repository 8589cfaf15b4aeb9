//! Lists that follow clicks.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Child, Stdio};

use recoflow_als::Factors;
use recoflow_data::time::{DAY, now};
use recoflow_publisher::{Op, Shelf, Subject, wait};
use recoflow_ranking::{Fresh, Person, Ranker};
use serde_json::{Value, json};

use crate::servers::{RedisCluster, Server};
use crate::serving::client::{Serving, customers, ids, publish, shop_on, train};
use crate::shop::{PLAIN, Ratings, Shop, signal, text, wait_until};

fn shelf(shop: &Shop) -> Shelf {
    let url = shop.env.iter().find(|(name, _)| name == "RECOFLOW_STORE").map_or("embedded", |(_, url)| url);
    Shelf::open(url, &shop.path("recoflow-data/store"), "recoflow").unwrap()
}

fn stored(shelf: &Shelf, subject: Subject, id: &str) -> Option<Vec<u8>> {
    let generation = wait(shelf.current()).unwrap().unwrap_or("g0".into());
    wait(shelf.get(shelf.list_key(&generation, subject, id))).unwrap()
}

fn list(shelf: &Shelf, subject: Subject, id: &str) -> Option<Vec<String>> {
    stored(shelf, subject, id).map(|json| serde_json::from_slice(&json).unwrap())
}

fn ranker(shelf: &Shelf) -> Ranker {
    Ranker::from_bytes(&wait(shelf.blob(&wait(shelf.current()).unwrap().unwrap(), Ranker::BLOB)).unwrap().unwrap())
        .unwrap()
}

/// As the real-time layer and every server know them.
fn person(shelf: &Shelf, ranker: &Ranker, user: &str) -> Person {
    let recent = stored(shelf, Subject::Fresh, user).map(|bytes| Fresh::from_bytes(&bytes).unwrap().recent);
    ranker
        .person(&stored(shelf, Subject::History, user).unwrap_or_default(), &recent.unwrap_or_default(), None)
        .unwrap()
}

fn post(serving: &Serving, events: Value) {
    serving.send("POST /v1/events", events).ok();
}

/// Posts a view, and returns the real-time list that follows from it.
fn click(serving: &Serving, shelf: &Shelf, user: &str, item: &str) -> Vec<String> {
    let before = stored(shelf, Subject::Fresh, user);
    post(serving, json!([{"user": user, "item": item, "action": "view"}]));
    wait_until("the list follows", || {
        let fresh = stored(shelf, Subject::Fresh, user);
        fresh != before
            && fresh.map(|bytes| Fresh::from_bytes(&bytes).unwrap().items) == list(shelf, Subject::Live, user)
    });
    list(shelf, Subject::Live, user).unwrap()
}

struct Background(Child);

impl Background {
    fn stream(shop: &Shop) -> Background {
        Background(shop.command("stream").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        self.0.wait().unwrap();
    }
}

fn a_click_changes_the_list(shop: Shop) {
    train(&shop, "");
    let (serving, shelf, (user, seen)) = (Serving::start(&shop), shelf(&shop), customers(&shop).swap_remove(100));
    let (published, first_page) =
        (list(&shelf, Subject::User, &user).unwrap(), ids(&serving.page(&user, json!({"count": 3}))));
    let item = &published[60];
    let live = click(&serving, &shelf, &user, item);
    let near: Vec<String> =
        list(&shelf, Subject::Similar, item).unwrap().into_iter().filter(|item| !seen.contains(item)).take(5).collect();
    assert!(live.len() == 100 && !live.contains(item) && live.iter().all(|item| !seen.contains(item)));
    assert!(live[..10].iter().any(|item| near.contains(item)), "{near:?} {live:?}");
    assert_eq!(serving.list(&format!("/v1/users/{user}/recommendations?count=100")), live);
    assert_eq!(shop.ok(&format!("show {user}"))["source"], "live");
    let unshown = Vec::from_iter(live.iter().filter(|item| !first_page.contains(item)).take(10).cloned());
    assert_eq!(ids(&serving.page(&user, json!({"count": 10}))), unshown);

    // The log is two years old, and that has not cost them their tastes.
    assert!(live[..30].iter().filter(|item| published[..30].contains(item)).count() >= 12);
    let strangers = ["5", "6"].map(|item| click(&serving, &shelf, &format!("stranger{item}"), item));
    assert!(strangers[0][..10] != strangers[1][..10] && strangers[0] != serving.list("/v1/hot?count=100"));
}

#[test]
fn a_click_changes_the_list_in_the_embedded_store() {
    a_click_changes_the_list(Shop::new());
}

#[test]
fn a_click_changes_the_list_on_a_cluster() {
    let cluster = RedisCluster::start();
    a_click_changes_the_list(shop_on(&cluster.url()));
}

#[test]
fn the_new_vector_is_the_direct_solution() {
    let shop = Shop::new();
    let log = "user,item\nU,A\nU,B\nU,B\nV,A\nV,C\nW,B\nW,C\nW,D\nX,D\nX,E\n";
    shop.write("log.csv", log).settings(&format!("{PLAIN}[model]\nrank = 3\nregularization = 0.1")).ok("run log.csv");
    let (serving, shelf) = (Serving::start(&shop), shelf(&shop));
    assert!(!click(&serving, &shelf, "U", "C").contains(&"C".to_owned()));
    let ranker = ranker(&shelf);
    let vector: Factors = ranker.fold_in(&[person(&shelf, &ranker, "U")]);

    shop.write("new.csv", "user,item,rating\nU,C,1\n").ok("fold-in recoflow-data/model new.csv --out solved");
    let team = recoflow_engine::Team::alone(Default::default());
    let model = recoflow_engine::Model::load(&team, &shop.path("solved").display().to_string().into(), false).unwrap();
    let direct = model.users.row(model.ratings.users.find("U").unwrap());
    assert!(
        direct.iter().zip(vector.row(0)).all(|(a, b)| (a - b).abs() < 1e-5) && vector.norm(0) > 0.1,
        "{direct:?} {vector:?}"
    );
}

#[test]
fn fixed_merges_replace_the_head_or_the_tail() {
    let shop = Shop::new();
    for (merge, at) in [("head", 0..5), ("tail", 94..99)] {
        train(&shop, &format!("[realtime]\nmerge = '{merge}'"));
        let (serving, shelf, (user, seen)) =
            (Serving::start(&shop), shelf(&shop), customers(&shop).swap_remove(90 + at.start));
        let mut published = list(&shelf, Subject::User, &user).unwrap();
        let item = published.remove(50);
        let near: Vec<String> = list(&shelf, Subject::Similar, &item)
            .unwrap()
            .into_iter()
            .filter(|item| !seen.contains(item))
            .take(5)
            .collect();
        published.splice(at.clone(), near.iter().map(|item| format!("*{item}")));
        published.retain(|item| !near.contains(item));
        assert_eq!(click(&serving, &shelf, &user, &item).join(" "), published.join(" ").replace('*', ""));
    }
}

#[test]
fn bare_lists_follow_clicks_too() {
    let shop = Shop::new();
    publish(&shop, &[("U", &["A", "B", "C"])]);
    shop.write("similar.csv", "item,similar,rank\nB,Z,1\nB,C,2\n").ok("publish lists.jsonl --similar similar.csv");
    assert_eq!(click(&Serving::start(&shop), &shelf(&shop), "U", "B"), ["Z", "C", "A"]);
}

#[test]
fn new_items_and_trends_need_no_retrain_and_age_out() {
    let shop = Shop::new();
    train(&shop, "");
    let (serving, shelf) = (Serving::start(&shop), shelf(&shop));
    let hot = serving.list("/v1/hot?count=10");
    post(&serving, json!([{"user": "one", "item": "200", "action": "like"}]));
    wait_until("it is counted", || serving.get("/v1/items/200")["likes"] == 1);
    assert_eq!(BTreeSet::from_iter(serving.list("/v1/hot?count=10")), BTreeSet::from_iter(hot.clone()));

    // These leave the window in a few seconds.
    let time = now() - 3 * DAY + 6000;
    post(
        &serving,
        (0..300)
            .map(|user| json!({"user": format!("fan{user}"), "item": "viral", "action": "view", "time": time}))
            .collect(),
    );
    post(&serving, json!([{"user": "late", "item": "3", "action": "view", "time": now() - 4 * DAY}]));
    wait_until("it is hot", || serving.list("/v1/hot?count=1") == ["viral"]);
    assert!(
        click(&serving, &shelf, "7", "9").contains(&"viral".to_owned())
            && serving.list("/v1/new").contains(&"viral".to_owned())
    );
    wait_until("they age out", || {
        !serving.list("/v1/hot").contains(&"viral".to_owned()) && list(&shelf, Subject::Live, "fan0").is_none()
    });
    assert_eq!(list(&shelf, Subject::Live, "late"), None);
}

#[test]
fn an_item_that_was_put_keeps_its_content_through_a_retrain() {
    let shop = Shop::new();
    train(&shop, "[ranking]\nmax_per_category = 2");
    let (serving, shelf) = (Serving::start(&shop), shelf(&shop));
    serving.send("PUT /v1/items/late", json!({"title": "Fine Tent", "categories": ["Tent"]})).ok();
    wait_until("it is known", || serving.raw("GET /v1/items/late", &[], "").status == 200);
    click(&serving, &shelf, "camper", "late");
    serving.follow(&shop.ok("run"));
    let is_tent = |item: &&Value| item["details"]["categories"] == json!(["Tent"]);
    let tents = |path: &str| {
        serving.get(&format!("{path}&details=true"))["items"].as_array().unwrap().iter().filter(is_tent).count()
    };
    assert_eq!([tents("/v1/items/late/similar?count=5"), tents("/v1/users/camper/recommendations?count=100")], [5, 2]);
}

#[test]
fn a_shop_can_begin_with_posted_events_alone() {
    let shop = Shop::new();
    let (serving, shelf) = (Serving::start(shop.settings(PLAIN)), shelf(&shop));
    let scheduler = Background(shop.command("schedule --cron @yearly").stdout(Stdio::null()).spawn().unwrap());
    let events = [("U", "A"), ("U", "B"), ("V", "A"), ("V", "C"), ("V", "C")];
    post(&serving, events.iter().map(|(user, item)| json!({"user": user, "item": item, "action": "view"})).collect());
    wait_until("something is hot", || {
        serving.list("/v1/users/W/recommendations").first().is_some_and(|item| item == "A")
    });

    // Whichever generation is live, each event counts once.
    wait_until("the scheduler has run", || shop.path("recoflow-data/tuning.json").exists());
    drop(scheduler);
    let first = shop.ok("run");
    let counts = |report: &Value, times: f32| {
        serving.follow(report);
        let ranker = ranker(&shelf);
        let rating = || {
            person(&shelf, &ranker, "V")
                .visits()
                .iter()
                .find(|visit| ranker.id(visit.item) == "C")
                .map(|visit| visit.rating)
        };
        wait_until("the events are counted once", || {
            rating() == Some(times) && serving.get("/v1/items/C")["reads"] == times as u64
        });
    };
    counts(&first, 2.0);
    click(&serving, &shelf, "V", "C");
    counts(&first, 3.0);
    counts(&shop.ok("run"), 3.0);
    assert_eq!(list(&shelf, Subject::Live, "V"), None);
    click(&serving, &shelf, "V", "C");
    shop.ok("rollback");
    counts(&first, 4.0);
}

/// Events of a few users and items, with undoing, dislikes and explicit ratings, over the last two days.
fn random_events(random: &mut fastrand::Rng, count: usize) -> Vec<Value> {
    let (actions, end) = (["view", "view", "view", "cart", "uncart", "purchase", "refund", "dislike"], now() - 1000);
    let event = |id: usize| {
        let mut event = json!({"user": format!("u{}", random.u8(..40)), "item": format!("i{}", random.u8(..12)), "event_id": format!("e{id}")});
        (event["time"], event["action"], event["quantity"]) =
            (json!(end - random.i64(0..2 * DAY)), json!(actions[random.usize(..8)]), json!(random.u8(1..3)));
        event["rating"] = json!((random.u8(..40) == 0).then(|| random.u8(1..6)));
        event
    };
    let mut events: Vec<Value> = (0..count).map(event).collect();
    // Everyone is rated as of their own latest event, which this makes the log's.
    events.extend((0..40).map(|user| json!({"user": format!("u{user}"), "item": format!("i{}", user % 12), "action": "view", "time": end, "event_id": "last"})));
    events
}

#[test]
fn streaming_gives_the_ratings_of_rate() {
    let redis = Server::redis();
    for (seed, rule) in
        [(1, PLAIN), (2, "[rating]\nhalf_life = '9h'\nmultiply_by_quantity = true\ncaps = { view = 2 }\n")]
    {
        let (shop, mut random) = (shop_on(&format!("{}/{seed}", redis.redis_url())), fastrand::Rng::with_seed(seed));
        let mut events = random_events(&mut random, 3000);
        shop.write("log.jsonl", String::from_iter(events.iter().map(|event| format!("{event}\n"))));
        let expected: Ratings = shop.settings(&format!("{rule}[realtime]\nin_serve = false\n")).rate("log.jsonl").0;
        events.extend((0..800).map(|_| events[random.usize(..3000)].clone()).collect::<Vec<_>>());
        random.shuffle(&mut events);

        // Copies of the stream come, stop and are killed, and a retrain takes the first events over.
        let (serving, shelf, mut copies) = (Serving::start(&shop), shelf(&shop), vec![Background::stream(&shop)]);
        for (round, events) in events.chunks(200).enumerate() {
            post(&serving, json!(events));
            match round {
                2 | 5 | 12 => copies.push(Background::stream(&shop)),
                7 => signal(copies[0].0.id(), "TERM"),
                9 | 15 => drop(shop.ok("run --force --rank 4")),
                16 => drop(copies.remove(1)),
                17 => drop(shop.ok("rollback")),
                _ => {}
            }
        }
        assert!(copies[0].0.wait().unwrap().success());
        let ranker = ranker(&shelf);
        let streamed = || {
            let of_user = |user: String| {
                Vec::from_iter(
                    person(&shelf, &ranker, &user)
                        .visits()
                        .iter()
                        .map(|visit| ((user.clone(), ranker.id(visit.item).to_owned()), f64::from(visit.rating))),
                )
            };
            BTreeMap::from_iter((0..40).flat_map(|user| of_user(format!("u{user}"))))
        };
        let is_equal = |found: Ratings| {
            found.keys().eq(expected.keys())
                && found.values().zip(expected.values()).all(|(a, b)| *a as f32 == *b as f32)
        };
        wait_until("the stream has the ratings of the batch", || is_equal(streamed()));
        wait_until("two copies share the work", || {
            wait(shelf.one(Op::Fields(shelf.key("followers")))).unwrap().fields().len() == 2
        });
        drop(serving);
        shop.ok("run --force --rank 4");
        assert!(is_equal(shop.rate("").0), "the archive differs");
    }
}

#[test]
fn the_layer_outlasts_a_restart_of_the_store() {
    let mut redis = Server::durable_redis();
    let shop = shop_on(&redis.redis_url());
    train(&shop, "");
    let (serving, shelf) = (Serving::start(&shop), shelf(&shop));
    click(&serving, &shelf, "stranger", "5");
    redis.kill();
    wait_until("it has noticed", || serving.logged("follow_failed").is_some());
    redis.restart();
    wait_until("it is ready", || serving.raw("GET /readyz", &[], "").status == 200);
    click(&serving, &shelf, "stranger", "6");
    let ranker = ranker(&shelf);
    let visited =
        || BTreeSet::from_iter(person(&shelf, &ranker, "stranger").visits().iter().map(|visit| ranker.id(visit.item)));
    wait_until("both count", || visited() == BTreeSet::from(["5", "6"]));
    assert!(text(&serving.logged("follow_failed").unwrap()["error"]).contains("Redis"));
}
