//! Files as people save them: the result of a clean one, or a message that names the cause.

use std::io::Write;

use serde_json::json;

use crate::shop::{PLAIN, Shop, ratings, repository};

const CLEAN: &str = "user,item,action,time,quantity\nzoë,A,view,2024-03-13 10:00:00,1\nzoë,B,purchase,2024-03-01 00:00:00,2.5\n\
                     zoë,B,refund,2024-03-02 00:00:00,0.5\n7,A,cart,2024-02-03 15:30:00,1\n";

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(text.as_bytes()).unwrap();
    packed.finish().unwrap()
}

#[test]
fn variants_give_the_result_of_the_clean_file() {
    let shop = Shop::new();
    let (clean, _) = shop.write("clean.csv", CLEAN).rate("clean.csv");
    let dates = |spelled: [&str; 4]| {
        let iso = ["2024-03-13 10:00:00", "2024-03-01 00:00:00", "2024-03-02 00:00:00", "2024-02-03 15:30:00"];
        iso.iter().zip(spelled).fold(CLEAN.to_owned(), |text, (iso, spelled)| text.replace(iso, spelled))
    };
    let texts = [
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t").replace('\n', "\r\n"),
        CLEAN.replace(',', "::"),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', "\n,,,,\n\n"),
        format!("\u{feff}Events by user, item and time\nExported 2024-03-14,,,,\n\n{CLEAN}"),
        CLEAN
            .replace("user,item,action,time", "Customer ID , SKU,Event Type,TIMESTAMP")
            .replace("view", "Page View")
            .replace("cart", "ADD_TO_CART"),
        format!("{CLEAN}user,item,action,time,quantity"),
        dates(["13/03/2024 10:00", "01/03/2024", "02/03/2024", "03/02/2024 15:30"]),
        dates(["3/13/24 10:00 AM", "3/1/24", "3/2/24", "2/3/24 3:30 PM"]),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let packed =
        [utf16, [gzip(&CLEAN[..50]), gzip(&CLEAN[50..])].concat(), zstd::encode_all(CLEAN.as_bytes(), 1).unwrap()];
    for (i, variant) in texts.map(String::into_bytes).into_iter().chain(packed).enumerate() {
        assert_eq!(shop.write("variant.csv", variant).rate("variant.csv").0, clean, "variant {i}");
    }
}

#[test]
fn what_is_ambiguous_stops_until_its_setting_is_given() {
    let shop = Shop::new();
    let cases: [(&[u8], &[&str], &str); 7] = [
        (b"user,item,time\nU,A,03/04/2011\n", &["03/04/2011", "`date_order`"], "date_order = 'dmy'"),
        (b"user,item,time\nU,A,6-4\n", &["no year", "`year`"], "year = 2014"),
        (b"user,item\nU,caf\xE9\n", &["line 2", "`encoding`"], "encoding = 'latin-1'"),
        (
            b"user_id,customer_id,item\nU,V,A\n",
            &["`user_id`", "`customer_id`", "`columns`"],
            "columns = { user = 'user_id', item = 'item' }",
        ),
        (b"1,2,pv\n3,4,buy\n", &["no header", "`columns"], "columns = { user = 1, item = 2 }"),
        (b"user,item,quantity\nU,A,\"1,234\"\n", &["1,234", "`decimal`"], "decimal = '.'"),
        (b"who,item\nU,A\n", &["no user column", "`who`"], "columns = { user = 'Who', item = 'item' }"),
    ];
    for (log, words, setting) in cases {
        shop.settings("").write("log.csv", log).fails("rate log.csv --out out.csv", 2, words);
        assert!(!shop.settings(&format!("[log]\n{setting}")).rate("log.csv").0.is_empty());
    }
}

#[test]
fn one_days_file_learns_the_date_order_from_its_siblings() {
    let shop = Shop::new();
    shop.write("logs/a.csv", "user,item,time\nU,A,02/03/2024\n")
        .write("logs/b.csv", "user,item,time\nU,A,13/02/2024\n");
    assert_eq!(shop.ok("rate logs --out out.csv")["rating"]["as_of"], "2024-03-02T00:00:00Z");
}

#[test]
fn given_columns_leave_nothing_to_guess() {
    let shop = Shop::new();
    shop.settings(&format!("[log]\ncolumns = {{ user = 'user', item = 'item' }}\n{PLAIN}"));
    assert_eq!(
        shop.write("log.csv", "user,item,action,time\nU,A,purchase,never\n").rate("log.csv").0,
        ratings(&[("U", "A", 1.0)])
    );
}

#[test]
fn several_sources_each_with_its_own_spelling() {
    let shop = Shop::new();
    let hit = |path: &str, status| {
        format!(
            "1.2.3.4 - - [29/Feb/2024:17:00:00 +0100] \"GET {path} HTTP/1.1\" {status} 5 \"-\" \"Mozilla \\\"5\\\"\"\n"
        )
    };
    shop.write(
        "gateway/access.log.1.gz",
        gzip(&[hit("/item/A?x=1&uid=a%2Fb", 200), hit("/item/A?uid=U", 500), hit("/logo.png?uid=U", 200)].concat()),
    );
    shop.write("cart/2024/a.jsonl", "{\"who\":{\"id\":18446744073709551615},\"what\":{\"sku\":\"\\u7528\"},\"kind\":1}\n\n{\"who\":null,\"what\":{\"sku\":\"A\"},\"kind\":1}\n");
    shop.write("cart/_SUCCESS", "")
        .write("cart/README.md", "Carts, by year")
        .write("ratings.dat", "7::8::4::978300760\n")
        .write("app.log", "U bought B\n");
    shop.settings(&format!(
        "[[log]]\npaths = ['gateway/access.log*']\npattern = 'nginx'\naction = 'view'\nkeep = [{{ column = 'status', max = 399 }}]\n\
         columns = {{ user = {{ column = 'path', parameter = 'uid' }}, item = {{ column = 'path', pattern = '^/item/(\\w+)' }}, time = 'time' }}\n\
         [[log]]\npaths = ['cart', 'cart/*/*.jsonl']\ncolumns = {{ user = 'who.id', item = 'what.sku', action = 'kind' }}\nactions = {{ 1 = 'cart' }}\n\
         [[log]]\npaths = ['ratings.dat']\n\
         [[log]]\npaths = ['app.log']\npattern = '(?<user>\\S+) (?<action>\\S+) (?<item>\\S+)'\n{PLAIN}"
    ));
    let (found, rows) = shop.rate("");
    assert_eq!(
        found,
        ratings(&[("a/b", "A", 1.0), ("18446744073709551615", "用", 3.0), ("7", "8", 4.0), ("U", "B", 5.0)])
    );
    assert_eq!(rows["dropped"], json!({ "filter on status": 1, "no item": 1, "no user": 1 }));
}

#[test]
fn a_json_field_that_only_late_records_have_still_counts() {
    let (shop, early) = (Shop::new(), "{\"user\": \"U\", \"item\": \"A\"}\n".repeat(20_000));
    shop.settings(PLAIN).write("log.jsonl", early + r#"{"user": "U", "item": "A", "quantity": -5000}"#);
    assert_eq!(shop.rate("log.jsonl").0, ratings(&[("U", "A", 15_000.0)]));
    let late = shop.read("log.jsonl").replace(r#""quantity": -5000"#, r#""action": "dislike""#);
    shop.write("log.jsonl", late).fails("rate log.jsonl --out out.csv", 2, &["line 20001", "`action`"]);
}

#[test]
fn files_that_other_programs_wrote_and_read() {
    Shop::new().python("interchange.py");
}

#[test]
fn malformed_rows_are_listed_and_too_many_fail_the_run() {
    let (shop, good) = (Shop::new(), "U,A,2024-01-01\n".repeat(300));
    let (_, rows) = shop
        .write("log.csv", format!("user,item,time\n\nU,\"B\nB\",2024-01-01\nU,A\n{good}U,A,yesterday\n"))
        .rate("log.csv");
    let rejects = shop.rows("recoflow-data/rejects.jsonl");
    assert_eq!(
        (&rows["malformed"], &rejects[0]["file"], &rejects[0]["line"], &rejects[1]["line"]),
        (&json!(2), &json!("log.csv"), &json!(5), &json!(306))
    );
    assert!(rejects[1]["reason"].as_str().unwrap().contains("`yesterday` is not a time"));

    // The share is of each file, however large the others are.
    shop.write("small.csv", "user,item,time\nU,A,2024-01-01\nU,A\n").fails(
        "rate log.csv small.csv --out out.csv",
        1,
        &["small.csv", "`max_malformed`"],
    );
    assert_eq!(shop.settings("[log]\nmax_malformed = 0.5").rate("log.csv small.csv").1["malformed"], 3);
}

#[test]
fn a_truncated_archive_fails() {
    let (shop, log) =
        (Shop::new(), (0..90_000).fold("user,item\n".to_owned(), |log, i| log + &format!("{i},{}\n", i % 77)));
    for (name, packed) in [("log.csv.gz", gzip(&log)), ("log.csv.zst", zstd::encode_all(log.as_bytes(), 1).unwrap())] {
        for length in [packed.len() / 2, packed.len() - 1] {
            shop.write(name, &packed[..length]).fails(&format!("rate {name} --out out.csv"), 1, &[name, "cut short"]);
        }
    }
    assert!(!shop.path("out.csv").exists() && !shop.has_drafts());
}

#[test]
fn init_writes_settings_that_run() {
    let shop = Shop::new();
    let preview = shop.write("log.csv", "Visitor;SKU;Event;When\nU;A;pv;x\nU;B;zoom \"in\";x\n").ok("init log.csv");
    assert_eq!(preview["events"][1], json!(["U", "B", "zoom \"in\" (1)", ""]));
    assert_eq!(shop.rate("").0.len(), 2);
    let written = shop.read("recoflow.toml");
    shop.ok("init");
    assert_eq!(shop.read("recoflow.toml"), written);
}

#[test]
fn settings_errors_suggest_the_right_word() {
    let shop = Shop::new();
    shop.write("log.csv", CLEAN);
    for (settings, words) in [
        ("[rating]\nhalflife = '3d'", ["line 2", "`half_life`?"]),
        ("[[log]]\npath = ['log.csv']", ["`path`", "`paths`?"]),
        ("[log]\ncolumns = { usr = 'user', item = 'item' }", ["`usr`", "`user`?"]),
        ("[log]\ncolumns = { user = 'usre', item = 'item' }", ["`usre`", "`user`?"]),
        ("[model]\nsolver = 'exakt'", ["`exakt`", "`exact`?"]),
        ("[rating]\nundo = { back = 'purchse' }", ["`purchse`", "`purchase`?"]),
    ] {
        shop.settings(settings).fails("rate log.csv --out out.csv", 2, &words);
    }
}

#[test]
fn the_settings_for_public_data_sets_read_their_layouts() {
    let shop = Shop::new();
    for (name, log, expected) in [
        ("tmall", &b"user_id,brand_id,type,visit_datetime\n1,2,0,6-4\n1,2,1,6-5\n"[..], 6.0),
        ("taobao", b"1,2,9,pv,1511658000\n1,2,9,buy,1511658001\n", 6.0),
        ("online-retail", b"InvoiceNo,StockCode,Quantity,InvoiceDate,CustomerID\n5,2,4,2010-12-01 08:26:00,1\nC5,2,-2,2010-12-02 08:26:00,1\n", 2.5),
        ("movielens", b"userId,movieId,rating,timestamp\n1,2,3.5,964982703\n", 3.5),
        ("movielens-1m-ncf", b"1\t2\n", 1.0),
        ("book-crossing", b"\"1\";\"2\";\"0\"\r\n", 1.0),
    ] {
        let config = repository(&format!("datasets/{name}.toml"));
        let (found, _) = shop.write("log.txt", log).write("settings.toml", std::fs::read(config).unwrap()).rate("log.txt --config settings.toml");
        assert_eq!(found, ratings(&[("1", "2", expected)]), "{name}");
    }
}
