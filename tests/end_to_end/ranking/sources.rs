//! The sources that need no model.

use super::{lists, log, shown};
use crate::servers::Server;
use crate::shop::{Shop, text};

fn stored(redis: &Server, key: &str) -> Option<Vec<String>> {
    let generation: String = redis.ask("GET recoflow:current");
    redis
        .ask::<Option<String>>(&format!("GET recoflow:{generation}:{key}"))
        .map(|json| serde_json::from_str(&json).unwrap())
}

#[test]
fn an_item_without_events_is_recommended_and_has_neighbours() {
    let (shop, redis) = (Shop::new(), Server::redis());
    let items = "item,title\nA,登山帐篷 双人\nB,不锈钢炒锅\nC,Steel frying pan\nD,防水帐篷\nE,陶瓷炒锅\nF,Cast iron PAN\nG,Wool socks\n";
    shop.write("items.csv", items).write("log.csv", "user,item\nU,A\nV,B\nW,C\nX,G\nY,G\n");
    let lists = lists(
        shop.settings("[items]\npaths = ['items.csv']\n[ranking]\nsources = ['content']"),
        &format!("run log.csv --store {}", redis.redis_url()),
    );
    assert_eq!(["U", "V", "W"].map(|user| &*lists[user][0]), ["D", "E", "F"]);
    assert_eq!(
        ["D", "E", "F"].map(|item| stored(&redis, &format!("similar:{item}")).unwrap().concat()),
        ["A", "B", "C"]
    );
}

#[test]
fn the_hot_list_follows_its_formula() {
    let shop = Shop::new();
    let people: Vec<String> = (0..30).map(|user| format!("u{user}")).collect();
    let mut entries = Vec::new();
    for (item, action, days, count) in [
        ("old", "view", 30, 30),
        ("read", "view", 0, 8),
        ("liked", "like", 3, 3),
        ("kept", "collect", 0, 2),
        ("bad", "dislike", 0, 9),
    ] {
        entries.extend(people[..count].iter().map(|user| (&**user, item, action, days, 1)));
    }
    shop.write("log.csv", log(&entries));
    let hot = |settings: &str| {
        (
            shop.settings(&format!("[ranking.hot]\n{settings}")).ok("run log.csv --force"),
            shown(&shop, "stranger", "id").join(" "),
        )
            .1
    };
    // 8, 3 × 2^(-3/7), 2, 30 × 2^(-30/7)
    assert_eq!(hot(""), "read liked kept old");
    assert_eq!(hot("half_life = 'none'"), "old read liked kept");
    // 18 ÷ 2, 8, 6, 30 ÷ 11
    assert_eq!(hot("formula = 'news'"), "liked read kept old");
    assert_eq!(hot("formula = 'news'\ncollections = 0.5"), "kept liked read old");
    // 7 ÷ 2^1.8, 1 ÷ 2^1.8, 2 ÷ 74^1.8, 29 ÷ 722^1.8
    assert_eq!(hot("formula = 'gravity'"), "read kept liked old");
    assert_eq!(hot("formula = 'gravity'\ngravity = 0.1"), "old read liked kept");
}

#[test]
fn newcomers_get_their_segments_categories_in_turn() {
    let (shop, redis) = (Shop::new(), Server::redis());
    let items: String =
        ["toy", "book", "tool"].iter().flat_map(|kind| (1..4).map(move |i| format!("{kind}{i},{kind}\n"))).collect();
    shop.write("items.csv", format!("item,category\n{items}"));
    shop.write(
        "users.csv",
        "user,age,gender\nA,30,F\nB,26,woman\nC,60,M\nD,61,m\nE,58,m\nnew,34,female\nold,55,male\n",
    );
    shop.write("log.csv", "user,item\nA,toy1\nB,toy1\nA,toy2\nA,book2\nB,book2\nC,tool1\nD,tool1\nE,tool1\nC,tool2\n");
    let run = |more: &str| {
        lists(
            shop.settings(&format!("[items]\npaths = ['items.csv']\n[users]\npaths = ['users.csv']\n{more}")),
            &format!("run log.csv --top 4 --store {}", redis.redis_url()),
        )
    };
    let learned = run("");
    assert_eq!(
        [learned["new"].join(" "), learned["old"][..3].join(" ")],
        ["toy1 book2 toy2 book1", "tool1 tool2 tool3"]
    );
    assert_eq!(stored(&redis, "segment:25-34,female").unwrap(), learned["new"]);
    assert_eq!(stored(&redis, "category:tool").unwrap(), ["tool1", "tool2", "tool3"]);
    assert_eq!(
        run("[ranking.segments.categories]\n'55-64,male' = ['Book', 'toy']")["old"],
        ["book2", "toy1", "book1", "toy2"]
    );
}

#[test]
fn frequent_visitors_get_what_they_come_back_to() {
    let (shop, redis) = (Shop::new(), Server::redis());
    shop.write("items.csv", "item,category,parent_category\nA,x,p\nB,x,p\nC,y,p\nD,z,q\nE,w,r\nH,v,s\nI,v,s\n");
    // A: 0.5 × 14 + 0.3 × 15 + 0.2 × 17; B: 0.5 + 4.5 + 3.4; D: 6; C: 1 + 0.6 + 3.4. E is too long ago.
    let mut entries =
        vec![("U", "B", "view", 1, 1), ("U", "C", "view", 1, 2), ("U", "D", "view", 2, 6), ("U", "E", "view", 30, 50)];
    for day in 0..14 {
        entries.extend([
            ("U", "A", "view", 2 * day, 1),
            ("V", "D", "view", day, 1),
            ("W", "H", "view", day.min(12), 1),
        ]);
    }
    entries.extend([
        ("X", "H", "view", 0, 1),
        ("Y", "H", "view", 0, 1),
        ("X", "I", "view", 0, 1),
        ("Y", "I", "view", 0, 1),
    ]);
    let run = |more: &str| {
        lists(
            shop.write("log.csv", log(&entries)).settings(&format!("[items]\npaths = ['items.csv']\n{more}")),
            &format!("run log.csv --store {}", redis.redis_url()),
        )
    };
    assert!(!run("")["U"].contains(&"A".to_owned()));
    assert_eq!(
        ["U", "V", "W"].map(|user| stored(&redis, &format!("frequent:{user}")).map(|list| list.concat())),
        [Some("ABDC".into()), Some("DHIA".into()), None]
    );
    let alone = run("[ranking]\nsources = ['frequent']\nfrequent = { active_days = 13, top = 2 }");
    assert_eq!([alone["U"].concat(), alone["W"].concat()], ["AB", "HI"]);
}

#[test]
fn a_segment_set_by_hand_is_warned_of_only_if_nobody_is_in_it() {
    let shop = Shop::new();
    shop.write("items.csv", "item,category\nA,toy\nB,book\n").write("users.csv", "user,age,gender\nU,30,F\n");
    let tables = "[items]\npaths = ['items.csv']\n[users]\npaths = ['users.csv']";
    shop.settings(&format!(
        "{tables}\n[ranking.segments.categories]\n'25-34 ,Female' = ['Book']\n'65+,male' = ['toy']"
    ));
    let report = shop.write("log.csv", "user,item\nV,A\nW,B\n").ok("run log.csv");
    assert_eq!(shown(&shop, "U", "id"), ["B", "A"]);
    let warnings = report["warnings"].as_array().unwrap().iter().map(text);
    let of_segments = Vec::from_iter(warnings.filter(|warning| warning.contains("segment")));
    assert_eq!(of_segments, ["no user is in the segment `65+,male`"]);
}
