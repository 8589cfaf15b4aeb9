//! Databases and S3, and the item and user tables.

use serde_json::json;

use crate::servers::{PASSWORD, Server};
use crate::shop::{PLAIN, Shop, ratings};

fn reads_orders(url: &str) {
    let mut shop = Shop::new();
    let settings = |database: &str, query: &str| {
        format!(
            "[log]\ndatabase = '{database}'\nquery = '{query}'\naction = 'purchase'\ntime_zone = 'Asia/Tokyo'\n{PLAIN}"
        )
    };
    shop.env = vec![("SHOP_DB".into(), url.into())];
    let (found, rows) = shop.settings(&settings("$SHOP_DB", "SELECT * FROM orders")).rate("");
    assert_eq!(found, ratings(&[("9007199254740993", "用,\"x\"", 5.0), ("2", "B", 100_000.0)]));
    assert_eq!(rows["dropped"], json!({ "no user": 1 }));
    assert_eq!(shop.ok("rate --out out.csv")["rating"]["as_of"], "2024-02-29T16:00:00Z");

    shop.settings(&settings(url, "DELETE FROM orders")).fails("rate --out out.csv", 1, &["cannot read"]);
    for wrong in [settings(url, "SELECT nothing FROM orders"), settings(&url.replace("shop:", "nobody:"), "SELECT 1")] {
        assert!(!shop.settings(&wrong).fails("rate --out out.csv", 1, &["127.0.0.1"]).contains(PASSWORD));
    }
}

#[test]
fn a_postgres_query() {
    let (_server, url) = Server::postgres(
        "CREATE TABLE orders (user_id bigint, sku text, quantity numeric, created_at timestamptz); \
         INSERT INTO orders VALUES (9007199254740993, U&'\\7528,\"x\"', 2.5, '2024-03-01 01:00+09'), (NULL, 'A', 1, '2024-02-01'); \
         INSERT INTO orders SELECT 2, 'B', 1, '2024-02-01' FROM generate_series(1, 20000)",
    );
    reads_orders(&url);
}

#[test]
fn a_mysql_query() {
    let (_server, url) = Server::mysql(
        "SET NAMES utf8mb4; SET time_zone = '+09:00'; \
         CREATE TABLE orders (user_id bigint, sku varchar(20), quantity decimal(5, 2), created_at timestamp) CHARSET utf8mb4; \
         INSERT INTO orders VALUES (9007199254740993, '用,\"x\"', 2.5, '2024-03-01 01:00'), (NULL, 'A', 1, '2024-02-01'); \
         INSERT INTO orders SELECT 2, 'B', 1, '2024-02-01' FROM seq_1_to_20000;",
    );
    reads_orders(&url);
}

#[test]
fn every_stage_reads_and_writes_s3_alone_and_on_workers() {
    let ((_server, env), mut shop) = (Server::s3(), Shop::generated(90_000));
    shop.fails("rate s3://shop/logs --out out.csv", 1, &["AWS_ACCESS_KEY_ID"]);
    shop.env = env;
    shop.ok("train ratings.parquet --out model --rank 8");
    let expected = shop.lists("recommend model --top 5", ["user", "item"]);
    shop.ok("generate --users 3000 --items 900 --events 90000 --out s3://shop/logs");

    let workers = [(); 2].map(|()| Server::worker(&shop, "--root s3://shop --root ."));
    for place in [String::new(), format!(" --workers {},{}", workers[0].address(), workers[1].address())] {
        shop.ok(&format!("rate s3://shop/logs/ev*.csv --out s3://shop/ratings.parquet{place}"));
        shop.ok(&format!(
            "train s3://shop/ratings.parquet --out s3://shop/model --rank 8 --checkpoint-seconds 0{place}"
        ));
        assert_eq!(shop.lists(&format!("recommend s3://shop/model --top 5{place}"), ["user", "item"]), expected);
        shop.ok(&format!("recommend s3://shop/model --top 5 --out s3://shop/lists{place}"));
        assert_eq!(shop.ok("publish s3://shop/lists")["published"]["users"], expected.len());
    }
    shop.fails("train s3://shop/ratings.parquet --out s3://shop/logs", 2, &["refusing to replace"]);
    shop.fails("rate s3://shop/nothing --out out.csv", 1, &["no file found"]);
    shop.env.retain(|(name, _)| name != "AWS_ACCESS_KEY_ID");
    shop.env.push(("AWS_ACCESS_KEY_ID".into(), "stranger".into()));
    assert!(!shop.fails("rate s3://shop/logs --out out.csv", 1, &["cannot read"]).contains(PASSWORD));
}

#[test]
fn the_item_and_user_tables_name_things_and_withdraw_items() {
    let shop = Shop::new();
    shop.write("log.csv", "user,item\nU,A\nV,A\nV,B\nV,C\nV,D\nV,E\n")
        .write("users.jsonl", r#"{"id": "U", "age": 31, "sex": "F", "city": "Oslo"}"#);
    shop.write("items.csv", "SKU;Name;Tags;In stock;Expires;Published\nB;Kettle;a|b;yes;;01/02/2020\nC;Pan;;0;;\nD;Pot;;;13/02/2020;\nE;Lid;;;;01/02/2999\n");
    shop.settings("[items]\npaths = ['items.csv']\n[users]\npaths = ['users.jsonl']").ok("run log.csv");
    let shown = shop.ok("show U");
    assert_eq!(shown["items"], json!([{ "id": "B", "title": "Kettle", "source": shown["items"][0]["source"] }]));
    assert_eq!(shown["profile"], json!({ "age": 31.0, "gender": "female", "attributes": { "city": "Oslo" } }));
    assert_eq!(shop.ok("show stranger")["items"].as_array().unwrap().len(), 2);
}
