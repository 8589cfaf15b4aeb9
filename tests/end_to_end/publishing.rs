//! From a log to lists that a plain Redis client reads.

use serde_json::json;

use crate::servers::Server;
use crate::shop::{Shop, report, text};

fn list(redis: &Server, key: &str) -> Vec<String> {
    let generation: String = redis.ask("GET recoflow:current");
    let mut connection = redis::Client::open(redis.redis_url()).unwrap().get_connection().unwrap();
    let json: String = redis::cmd("GET").arg(format!("recoflow:{generation}:{key}")).query(&mut connection).unwrap();
    serde_json::from_str(&json).unwrap()
}

#[test]
fn run_publishes_what_the_stages_make_one_by_one() {
    let (shop, redis) = (Shop::generated(30_000), Server::redis());
    let published = shop
        .lists(&format!("run shop/events.csv --ranking als --top 7 --store {}", redis.redis_url()), ["user", "item"]);
    shop.ok("train ratings.parquet --out model");
    assert_eq!(shop.lists("recommend model --top 7", ["user", "item"]), published);
    published.iter().take(50).for_each(|(user, items)| assert_eq!(&list(&redis, &format!("user:{user}")), items));
    assert_eq!(list(&redis, "similar:1"), shop.lists("similar model --top 20", ["item", "similar"])["1"]);

    let shown = shop.ok(&format!("show stranger --store {}", redis.redis_url()));
    assert_eq!((&shown["source"], text(&shown["items"][6]["id"])), (&json!("hot"), list(&redis, "hot").remove(6)));
    assert_eq!(shop.ok(&format!("status --store {}", redis.redis_url()))["live"]["users"], published.len());
}

#[test]
fn ids_come_back_exactly() {
    let (shop, redis) = (Shop::new(), Server::redis());
    let ids = [
        "1",
        "01",
        "4294967297",
        "9007199254740993",
        "18446744073709551615",
        "a:b",
        "a/b",
        "a b",
        " a",
        "{a}",
        "}a",
        "a,b",
        "a%2Fb",
        "a*",
        "用户",
        "a",
        "a:seen",
        "\"",
        "NULL",
    ];
    // Each has seen every item but the one of their own name.
    let pairs = ids.iter().flat_map(|user| {
        ids.iter()
            .filter(move |item| *item != user)
            .map(move |item| json!({ "user": user, "item": item }).to_string() + "\n")
    });
    shop.write("log.jsonl", pairs.collect::<String>()).ok("run log.jsonl --out lists.csv");
    shop.ok(&format!("publish lists.csv --store {}", redis.redis_url()));
    for id in ids {
        assert_eq!(list(&redis, &format!("user:{id}")), [id]);
        let items = &report(shop.command("show").arg(id).output().unwrap())["items"];
        assert_eq!((&items[0]["id"], &items[1]), (&json!(id), &json!(null)));
    }
}

#[test]
fn publish_takes_any_table_and_keeps_two_generations() {
    let (shop, redis) = (Shop::new(), Server::redis());
    shop.write("lists.csv", "Item;Rank;User\nB;2;U\nC;1;V\nA;1;U\nA;3;U\nA;2;V\n")
        .write("similar.csv", "item,similar,score\nA,B,0.1\nA,C,0.9\n");
    redis.ask::<()>("MSET recoflow:gone:1 theirs other:g1:hot theirs");
    let publish = || shop.ok(&format!("publish lists.csv --similar similar.csv --store {}", redis.redis_url()));
    let sizes = [(); 5].map(|()| (publish(), redis.ask::<usize>("DBSIZE")).1);
    assert_eq!(sizes, [10, 15, 15, 15, 15]);
    assert_eq!(
        ["user:U", "user:V", "similar:A", "hot"].map(|key| list(&redis, key).concat()),
        ["AB", "CA", "CB", "ACB"]
    );
}

#[test]
fn someone_who_has_seen_everything_is_not_served_the_hot_list() {
    let shop = Shop::new();
    let lists =
        shop.write("log.csv", "user,item\nU,A\nU,B\nU,C\nV,A\nV,B\n").lists("run log.csv --top 5", ["user", "item"]);
    assert_eq!(json!(lists), json!({ "V": ["C"] }));
    assert_eq!(shop.ok("show U")["items"], json!([]));
}

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let mut shop = Shop::generated(10_000);
    let top = |shop: &Shop, flags: &str| shop.ok(&format!("run shop/events.csv{flags}"))["lists"][0]["top"].clone();
    assert_eq!(top(shop.settings("[lists]\ntop = 3"), ""), 3);
    shop.env = vec![("RECOFLOW_TOP".into(), "4".into())];
    assert_eq!([top(&shop, ""), top(&shop, " --top 5")], [4, 5]);
}

#[test]
fn the_demo_shows_products_by_name_and_its_next_steps_work() {
    let shop = Shop::new();
    let output = shop
        .settings("not even TOML")
        .program(env!("CARGO_BIN_EXE_recoflow"))
        .env_remove("CARGO")
        .arg("demo")
        .output()
        .unwrap();
    let shown = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && shown.matches("RECOMMENDED").count() == 3 && shown.contains("train "),
        "{shown}"
    );
    let steps: Vec<_> =
        shown.lines().filter_map(|line| line.trim().strip_prefix("recoflow ")?.split('#').next()).collect();
    let reports: Vec<_> = steps[..3].iter().map(|step| shop.ok(step.trim())).collect();
    assert!(shown.contains(&text(&reports[0]["items"][0]["title"])));
}

#[test]
fn a_seed_fixes_the_generated_shop() {
    let shop = Shop::new();
    let events = |flags: &str| {
        (shop.ok(&format!("generate --events 150000 --out shop {flags}")), shop.read("shop/events.csv")).1
    };
    let first = events("--threads 1");
    assert_eq!(first.lines().count(), 150_001);
    assert!(first == events("--threads 3") && first != events("--seed 1"));
}
