//! Changes to the catalogue, takedowns, and what events do to the lists.

use serde_json::{Value, json};

use super::client::{Serving, customers, escaped, ids, publish, shop_on, train};
use crate::servers::Server;
use crate::shop::{Shop, text, wait_until};

#[test]
fn hidden_deleted_and_expired_items_vanish_everywhere_for_good() {
    let redis = Server::redis();
    let shop = shop_on(&redis.redis_url());
    let list = ["A", "B", "C", "D", "E", "F"];
    let go_live = || {
        shop.write("similar.csv", "item,similar,rank\nF,A,1\nF,B,2\nF,C,3\nF,D,4\n");
        publish(&shop, &[("u", &list), ("v", &list)]);
        shop.ok("publish lists.jsonl --similar similar.csv --force")
    };
    go_live();
    let (one, other) = (Serving::start(&shop), Serving::start(&shop));
    let earlier = json!({"timestamp": one.page("u", json!({"count": 4}))["timestamp"]});
    assert_eq!(ids(&other.page("v", json!({"count": 1}))), ["A"]);

    one.send("PUT /v1/items/A", json!({"hidden": true})).ok();
    one.send("DELETE /v1/items/B", Value::Null).ok();
    one.send("PUT /v1/items/C", json!({"expires": "2020-01-01T00:00:00Z"})).ok();
    let check = |serving: &Serving| {
        for path in ["/v1/users/u/recommendations", "/v1/users/stranger/recommendations", "/v1/hot"] {
            assert_eq!(serving.list(&format!("{path}?count=3")), ["D", "E", "F"], "{path}");
        }
        assert!(serving.list("/v1/new").iter().chain(&serving.list("/v1/items/F/similar")).all(|id| id == "D"));
        assert_eq!(ids(&serving.page("u", earlier.clone())), ["D"]);
        serving.send("GET /v1/items/A", Value::Null).refused(404, "item");
    };
    check(&one);
    wait_until("the other server knows", || other.list("/v1/hot") == ["D", "E", "F"]);
    check(&other);
    assert_eq!(other.list("/v1/items/F/similar"), ["D"]);
    assert_eq!(ids(&other.page("v", json!({"count": 3}))), ["D", "E", "F"]);
    assert_eq!(redis.ask::<usize>("SCARD recoflow:hidden"), 2);

    let report = go_live();
    one.follow(&report);
    check(&one);
    shop.ok("rollback");
    check(&Serving::start(&shop));

    // A catalogue that is sent again brings back what was deleted, but not what was hidden.
    ["A", "B"].iter().for_each(|id| drop(one.send(&format!("PUT /v1/items/{id}"), json!({"title": "Again"})).ok()));
    assert_eq!(one.list("/v1/users/u/recommendations"), ["B", "D", "E", "F"]);
    one.send("PUT /v1/items/A", json!({"hidden": false})).ok();
    one.send("PUT /v1/items/C", json!({"expires": null})).ok();
    assert_eq!(one.list("/v1/users/u/recommendations"), list);
    // A shop's own backend may take items down too.
    redis.ask::<()>("SADD recoflow:hidden D");
    wait_until("it is gone", || other.list("/v1/users/u/recommendations") == ["A", "B", "C", "E", "F"]);
}

#[test]
fn changes_move_an_item_and_add_new_ones() {
    let shop = Shop::new();
    train(&shop, "");
    let (serving, user) = (Serving::start(&shop), customers(&shop).swap_remove(30).0);
    let first = serving.get(&format!("/v1/users/{user}/recommendations?details=true"))["items"][0].take();
    let (id, old) = (text(&first["id"]), text(&first["details"]["categories"][0]));
    assert!(
        first["details"]["reads"].as_u64().unwrap() > 0 && first["details"] == serving.get(&format!("/v1/items/{id}"))
    );
    let within = |category: &str| {
        let query = format!("?count=100&category={}", escaped(category));
        [format!("/v1/users/{user}/recommendations{query}"), format!("/v1/hot{query}")]
            .map(|path| serving.list(&path).contains(&id))
    };
    assert_eq!(within(&old), [true, true]);

    serving.send(&format!("PUT /v1/items/{id}"), json!({"category": "hot"})).ok();
    assert_eq!((within(&old), within("hot")), ([false, false], [true, true]));
    assert_eq!(serving.get(&format!("/v1/items/{id}"))["title"], first["details"]["title"]);
    assert_eq!(serving.drain(&user, "category:hot"), [id]);

    serving.send("PUT /v1/items/fresh", json!({"title": first["details"]["title"], "categories": [old]})).ok();
    assert_eq!(serving.list("/v1/new")[0], "fresh");
    assert!(!serving.list("/v1/items/fresh/similar").is_empty());
    assert!(serving.drain(&user, &old).contains(&"fresh".to_owned()));
}

#[test]
fn a_purchase_leaves_every_list_of_the_buyer_alone() {
    let shop = Shop::new();
    let first = train(&shop, "");
    shop.ok("run");
    let (serving, customers) = (Serving::start(&shop), customers(&shop));
    let user = &customers[100].0;
    // The queue has it waiting when it is bought.
    serving.page(user, json!({"count": 1}));
    let item = serving.list(&format!("/v1/users/{user}/recommendations")).swap_remove(1);
    let neighbour = serving.list(&format!("/v1/items/{item}/similar")).swap_remove(0);
    let collections = || serving.get(&format!("/v1/items/{item}"))["collections"].as_u64().unwrap();
    let before = collections();

    let event = |action| json!({"user": user, "item": item, "action": action});
    assert_eq!(serving.send("POST /v1/events", json!([event("favorite"), event("purchase")])).ok()["stored"], 2);
    wait_until("the list changes", || {
        !serving.list(&format!("/v1/users/{user}/recommendations?count=1000")).contains(&item)
    });
    for path in ["/v1/hot".to_owned(), format!("/v1/items/{neighbour}/similar")] {
        assert!(!serving.list(&format!("{path}?count=1000&user={user}")).contains(&item));
        assert!(serving.list(&format!("{path}?count=1000&user=other")).contains(&item));
    }
    assert!(!serving.drain(user, "personal").contains(&item) && serving.drain("other", "personal").contains(&item));
    wait_until("the counter moves", || collections() > before);

    // It stays away even before the real-time layer, which this server lacks, has got to another generation.
    drop(serving);
    let serving = Serving::start(shop.settings(&(shop.read("recoflow.toml") + "\n[realtime]\nin_serve = false")));
    shop.ok("rollback");
    serving.follow(&first);
    assert!(!serving.list(&format!("/v1/users/{user}/recommendations?count=1000")).contains(&item));
}

#[test]
fn a_bare_list_only_loses_what_is_bought() {
    let shop = Shop::new();
    publish(&shop, &[("u", &["A", "B", "C"]), ("v", &["A", "C", "B"])]);
    let serving = Serving::start(&shop);
    serving.send("POST /v1/events", json!([{"user": "u", "item": "A", "action": "purchase"}])).ok();
    wait_until("the list changes", || serving.list("/v1/users/u/recommendations") != ["A", "B", "C"]);
    assert_eq!(serving.list("/v1/users/u/recommendations"), ["B", "C"]);
    assert_eq!(serving.drain("u", "hot").len(), 2);
    assert_eq!(serving.drain("v", "personal"), ["A", "C", "B"]);
}
