//! Variants, tokens and reports.

use serde_json::{Value, json};

use super::client::{Serving, customers, ids, numbered, publish, shop_on, train};
use crate::servers::Server;
use crate::shop::{Shop, text, wait_until};

pub const SPLIT: &str = "[[serve.experiments]]\nname = 'split'\nsalt = 'one'\n\
                         variants = [{ name = 'control', weight = 3 }, { name = 'hot', sources = ['hot'] }]";

fn event(user: &str, item: &Value, action: &str) -> Value {
    json!({"user": user, "item": item["id"], "action": action, "token": item["token"]})
}

fn counts(variant: &Value) -> [u64; 4] {
    ["users", "exposures", "clicks", "purchases"].map(|name| variant["outcomes"][name].as_u64().unwrap())
}

#[test]
fn a_report_counts_each_outcome_once_under_its_variant_and_source() {
    let redis = Server::redis();
    let shop = shop_on(&redis.redis_url());
    train(&shop, SPLIT);
    let (both, mut expected) = ([Serving::start(&shop), Serving::start(&shop)], [[0; 4]; 2]);
    for (i, (user, _)) in customers(&shop).iter().skip(20).take(120).enumerate() {
        let page = both[i % 2].page(user, json!({"count": 5}));
        assert_eq!(page["variant"], both[1 - i % 2].get(&format!("/v1/users/{user}/recommendations"))["variant"]);
        let (is_hot, items) = (page["variant"] == "hot", page["items"].as_array().unwrap());
        assert!(!is_hot || items.iter().all(|item| item["source"] == "hot"));
        let clicks = if is_hot { i % 2 } else { 2 + i % 2 };
        let mut events =
            Vec::from_iter(items[..clicks].iter().flat_map(|item| [0, 1].map(|_| event(user, item, "click"))));
        events.extend((i % 4 == 0).then(|| event(user, &items[0], "purchase")));
        // Somebody else's token, and one for another item.
        events.push(event("other", &items[4], "click"));
        events.push(event(user, &json!({"id": items[3]["id"], "token": items[4]["token"]}), "click"));
        both[1 - i % 2].send("POST /v1/events", events.into()).ok();
        let sums = expected[usize::from(is_hot)].iter_mut();
        sums.zip([1, 5, clicks, usize::from(i % 4 == 0)]).for_each(|(sum, count)| *sum += count as u64);
    }
    let variants = || both[0].get("/v1/experiments/split")["variants"].take();
    wait_until("both servers have saved their counts", || [0, 1].map(|i| counts(&variants()[i])) == expected);
    let report = both[1].get("/v1/experiments/split");
    let (control, hot) = (&report["variants"][0], &report["variants"][1]);
    assert!((15..45).contains(&expected[1][0]) && report["warnings"] == json!([]), "{report}");
    assert!(
        hot["click_difference"]["high"].as_f64().unwrap() < 0.0 && hot["sources"][0]["outcomes"] == hot["outcomes"]
    );
    assert_eq!(
        control["sources"].as_array().unwrap().iter().map(|source| counts(source)[2]).sum::<u64>(),
        expected[0][2]
    );
    assert_eq!(control["outcomes"]["click_rate"]["mean"], expected[0][2] as f64 / expected[0][1] as f64);

    let log = both[0].get("/v1/exposures")["exposures"].take();
    assert!(log.as_array().unwrap().len() == 120 && ids(&log[0]).len() == 5 && log[0]["experiment"] == "split");
    assert_eq!(
        both[0].get(&format!("/v1/exposures?after={}", text(&log[118]["cursor"])))["exposures"],
        json!([log[119]])
    );
    both[0].send("GET /v1/experiments/other", Value::Null).refused(404, "experiment");
}

#[test]
fn unrecorded_lists_count_by_impressions_and_a_lopsided_split_is_reported() {
    let shop = Shop::new();
    publish(shop.settings(SPLIT), &[("u", &numbered(0..10))]);
    let serving = Serving::start(&shop);
    let mut users = 0;
    // As if the other variant's pages failed to load.
    for user in (0..200).map(|i| format!("v{i}")) {
        let list = serving.get(&format!("/v1/users/{user}/recommendations"));
        if list["variant"] == "hot" {
            let actions = [(0, "impression"), (0, "impression"), (1, "impression"), (0, "click"), (2, "click")];
            let events = actions.map(|(i, action)| event(&user, &list["items"][i], action));
            assert_eq!(serving.send("POST /v1/events", json!(events)).ok()["stored"], 5);
            users += 1;
        }
    }
    let report = serving.get("/v1/experiments/split");
    assert_eq!([0, 1].map(|i| counts(&report["variants"][i])), [[0; 4], [users, 2 * users, users, 0]]);
    assert!(text(&report["warnings"][0]).contains("lopsided"), "{report}");
}

#[test]
fn wrong_settings_are_refused() {
    let shop = Shop::new();
    for (from, to, words) in
        [("weight = 3", "weight = 0", "weight"), ("'control'", "'hot'", "two variants"), ("['hot']", "['hott']", "hot")]
    {
        shop.settings(&SPLIT.replace(from, to)).fails("serve --listen 127.0.0.1:0", 2, &[words]);
    }
    shop.settings(&format!("{SPLIT}\n{}", SPLIT.replace("split", "second"))).fails(
        "serve --listen 127.0.0.1:0",
        2,
        &["active"],
    );
}
