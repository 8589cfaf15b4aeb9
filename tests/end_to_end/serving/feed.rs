//! Pages and history, through two servers on one store of each kind.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::client::{Serving, customers, escaped, ids, numbered, publish, shop_on, train};
use crate::servers::{RedisCluster, Server};
use crate::shop::{Shop, text, wait_until};

const AWKWARD: [&str; 12] =
    ["a", "a:seen", "a:b", "a/b", "a b", "{a}", "}a", "a,b", "a%2Fb", "a*", "用户", "18446744073709551615"];

fn time(page: &Value) -> i64 {
    page["timestamp"].as_i64().unwrap()
}

fn cases(shop: &Shop) {
    let both = [Serving::start(shop), Serving::start(shop)];
    assert!(both[0].list("/v1/users/u/recommendations").is_empty());
    a_new_generation_neither_repeats_nor_skips(shop, &both);
    requests_at_once_share_out_the_list(shop, &both);
    history_leads_back_to_the_first_page(&both);
    a_retry_gets_the_same_page(&both);
    awkward_ids_stay_apart(shop, &both);
}

fn a_new_generation_neither_repeats_nor_skips(shop: &Shop, both: &[Serving; 2]) {
    let go_live = |list: Vec<String>| {
        let report = publish(shop, &[("u", &list)]);
        both.iter().for_each(|serving| serving.follow(&report));
    };
    go_live(numbered(0..25));
    assert_eq!(both[1].list("/v1/users/u/recommendations?count=3"), numbered(0..3));
    assert_eq!(ids(&both[0].page("u", Value::Null)), numbered(0..10));
    go_live(numbered((0..25).rev()));
    assert_eq!(ids(&both[1].page("u", json!({}))), numbered((15..25).rev()));
    assert_eq!(ids(&both[0].page("u", json!({"count": 10}))), numbered((10..15).rev()));
    for channel in ["personal", "hot"] {
        let end = both[1].page("u", json!({"channel": channel}));
        assert!(ids(&end).is_empty() && time(&end) == 0, "{end}");
    }
}

fn requests_at_once_share_out_the_list(shop: &Shop, both: &[Serving; 2]) {
    let list = numbered(0..400);
    let report = publish(shop, &[("crowd", &list), ("reader", &list), ("retrier", &list)]);
    both.iter().for_each(|serving| serving.follow(&report));
    let mut pages: Vec<Value> = std::thread::scope(|scope| {
        let calls =
            Vec::from_iter((0..16).map(|i| scope.spawn(move || both[i % 2].page("crowd", json!({"count": 20})))));
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    pages.sort_by_key(time);
    assert_eq!(pages.iter().flat_map(ids).collect::<Vec<_>>(), list[..320]);
    assert!(pages.windows(2).all(|pair| time(&pair[0]) < time(&pair[1]) && pair[1]["previous"] == time(&pair[0])));
}

fn history_leads_back_to_the_first_page(both: &[Serving; 2]) {
    // Enough pages that the older ones are sealed away, with another channel between them.
    let channel = |i: usize| if i % 3 == 2 { "hot" } else { "personal" };
    let pages = Vec::from_iter((0..45).map(|i| both[i % 2].page("reader", json!({"channel": channel(i), "count": 2}))));
    assert_eq!(pages.iter().flat_map(ids).collect::<Vec<_>>(), numbered(0..90));
    for name in ["personal", "hot"] {
        let own = Vec::from_iter(pages.iter().enumerate().filter(|(i, _)| channel(*i) == name).map(|(_, page)| page));
        let at = |timestamp: i64| both[0].page("reader", json!({"channel": name, "timestamp": timestamp}));
        let mut next = time(own[own.len() - 1]);
        for page in own.iter().rev() {
            assert_eq!(&&at(next), page);
            next = page["previous"].as_i64().unwrap();
        }
        assert_eq!(next, 0);
        assert_eq!(&at(time(own[4]) - 1), own[3]);
        assert!(ids(&at(time(own[0]) - 1)).is_empty() && ids(&at(0)).is_empty());
    }
    let newer = both[1].page("reader", json!({"timestamp": time(&pages[43]) + 1, "count": 1}));
    assert_eq!((ids(&newer), &newer["previous"]), (numbered(90..91), &pages[43]["timestamp"]));
}

fn a_retry_gets_the_same_page(both: &[Serving; 2]) {
    let ask = |i: usize| both[i % 2].raw("POST /v1/users/retrier/feed", &["Idempotency-Key: one"], "").ok();
    let pages: Vec<Value> = std::thread::scope(|scope| {
        Vec::from_iter((0..8).map(|i| scope.spawn(move || ask(i))))
            .into_iter()
            .map(|call| call.join().unwrap())
            .collect()
    });
    assert!(pages.iter().all(|page| *page == pages[0]) && ids(&pages[0]) == numbered(0..10));
    for i in 10..30 {
        let body = json!({"idempotency_key": i.to_string(), "count": 1});
        assert_eq!(ids(&both[0].page("retrier", body)), numbered(i..i + 1));
    }
    assert_eq!(ask(1), pages[0]);
}

fn awkward_ids_stay_apart(shop: &Shop, both: &[Serving; 2]) {
    let lists = AWKWARD.map(|id| [id.to_owned(), format!("\"{id}\\")]);
    let report = publish(shop, &Vec::from_iter(AWKWARD.iter().zip(&lists).map(|(user, list)| (*user, &list[..]))));
    both.iter().for_each(|serving| serving.follow(&report));
    let pages = AWKWARD.map(|user| both[0].page(user, json!({"count": 2})));
    for ((user, list), page) in AWKWARD.iter().zip(&lists).zip(&pages) {
        let (path, again) = (format!("/v1/users/{}", escaped(user)), json!({"timestamp": time(page)}));
        assert_eq!(both[1].list(&format!("{path}/recommendations")), list);
        assert_eq!(ids(&both[1].page(user, again)), list);
        both[1].send(&format!("DELETE {path}"), Value::Null).ok();
        assert_eq!(both[0].get(&format!("{path}/recommendations"))["items"][0]["source"], "hot");
        assert_eq!(both[0].page(user, json!({}))["previous"], 0);
    }
}

#[test]
fn on_the_embedded_store() {
    cases(&Shop::new());
}

#[test]
fn on_redis() {
    let redis = Server::redis();
    cases(&shop_on(&redis.redis_url()));
}

#[test]
fn on_a_cluster() {
    let cluster = RedisCluster::start();
    cases(&shop_on(&cluster.url()));
    assert!(cluster.nodes.iter().all(|node| !node.ask::<Vec<String>>("KEYS recoflow:*:feed:*").is_empty()));
}

#[test]
fn the_feed_ends_only_when_nothing_eligible_is_left() {
    let shop = Shop::new();
    train(&shop, "[lists]\ntop = 20");
    let (serving, customers) = (Serving::start(&shop), customers(&shop));
    let all = BTreeSet::from_iter(serving.drain("stranger", "personal"));
    assert_eq!(all.len(), 240);

    let (user, seen) = &customers[20];
    let category = text(&serving.get(&format!("/v1/items/{}", all.difference(seen).next().unwrap()))["categories"][0]);
    let mut shown = ids(&serving.page(user, json!({"channel": "hot"})));
    let of_category = serving.drain(user, &category);
    assert!(of_category.iter().all(|id| serving.get(&format!("/v1/items/{id}"))["categories"][0] == category));
    shown.extend(of_category.into_iter().chain(serving.drain(user, "personal")));
    shown.sort();
    assert_eq!(shown, Vec::from_iter(all.difference(seen).cloned()));

    let user = &customers[21].0;
    let published = ids(&shop.ok(&format!("show {user}")));
    assert_eq!(serving.list(&format!("/v1/users/{user}/recommendations?count=50"))[..20], published);
    assert_eq!(serving.drain(user, "personal")[..20], published);
}

#[test]
fn a_stranger_gets_the_hot_list_or_their_segments() {
    let shop = Shop::new();
    train(&shop, "");
    let serving = Serving::start(&shop);
    assert_eq!(serving.list("/v1/users/new/recommendations"), serving.list("/v1/hot"));
    serving.send("PUT /v1/users/new", json!({"age": 30, "gender": "F"})).ok();
    for list in [serving.get("/v1/users/new/recommendations"), serving.page("new", json!({}))] {
        assert!(list["items"].as_array().unwrap().iter().any(|item| item["source"] == "segment"), "{list}");
    }
    assert_eq!(serving.list("/v1/users/new/recommendations?channel=frequent&count=4"), serving.list("/v1/hot?count=4"));
}

#[test]
fn what_was_shown_comes_back_in_time_and_history_ends() {
    let shop = Shop::new();
    publish(shop.settings("[serve]\nrepeat_after = '2s'\nkeep_pages = '2s'"), &[("u", &["A", "B"])]);
    let serving = Serving::start(&shop);
    let first = serving.page("u", json!({}));
    let mut again = Value::Null;
    wait_until("the items come back", || {
        again = serving.page("u", json!({}));
        !ids(&again).is_empty()
    });
    assert!(ids(&again) == ["A", "B"] && time(&again) >= time(&first) + 2000 && again["previous"] == 0, "{again}");
    assert!(ids(&serving.page("u", json!({"timestamp": time(&first)}))).is_empty());
}

#[test]
fn visitors_leave_only_keys_that_expire() {
    let redis = Server::redis();
    let shop = shop_on(&redis.redis_url());
    let serving = Serving::start(&shop);
    let lasting = || {
        let keys: Vec<String> = redis.ask("KEYS *");
        keys.iter().filter(|key| redis.ask::<i64>(&format!("PTTL {key}")) == -1).count()
    };
    let mut counts = Vec::new();
    for round in 0..50 {
        serving.follow(&publish(&shop, &[("u", &numbered(0..30))]));
        let visitor = format!("visitor{round}");
        serving.send(&format!("PUT /v1/users/{visitor}"), json!({"age": 20})).ok();
        (0..if round % 10 == 0 { 20 } else { 1 }).for_each(|_| drop(serving.page(&visitor, json!({"count": 1}))));
        counts.extend([5, 49].contains(&round).then(lasting));
    }
    assert_eq!(counts[0], counts[1]);
}
