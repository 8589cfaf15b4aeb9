//! Training, using and evaluating models.

use serde_json::{Value, json};

use crate::shop::{Shop, text};

const BY_USER: [&str; 2] = ["user", "item"];

/// Two groups, each of whom likes four items of their own.
fn groups() -> String {
    let likes = |user: usize| (0..4).map(move |item| format!("u{user},{}{item},1\n", ["a", "b"][user % 2]));
    format!("user,item,rating\n{}", (0..40).flat_map(likes).collect::<String>())
}

#[test]
fn threads_and_the_order_of_lines_change_no_bit() {
    let shop = Shop::generated(60_000);
    let log = shop.read("shop/events.csv");
    let (header, rows) = log.split_once('\n').unwrap();
    let mut lines: Vec<&str> = rows.lines().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut lines);
    shop.write("shuffled.csv", format!("{header}\n{}", lines.join("\n")));
    let lists =
        |arguments: &str| (shop.ok(&format!("run {arguments} --top 10 --out lists.csv")), shop.read("lists.csv")).1;
    let first = lists("shop/events.csv --threads 1");
    assert!(first == lists("shop/events.csv --threads 2") && first == lists("shuffled.csv --threads 8 --memory 1KB"));
    assert!(first != lists("shop/events.csv --seed 1"));
}

#[test]
fn a_disliked_item_is_never_listed_and_ties_break_by_id() {
    let shop = Shop::new();
    shop.write("ratings.csv", groups() + "U,a0,1\nU,a1,1\nU,a2,-3\nN,10,-1\nN,9,-1\nN,100,-1\n")
        .ok("train ratings.csv --out model --rank 2 --regularization 1");
    let lists = shop.lists("recommend model --top 20", BY_USER);
    assert!(lists["U"][0] == "a3" && !lists["U"].contains(&"a2".into()));
    assert_eq!(lists["u0"].iter().filter(|item| item.parse::<u32>().is_ok()).collect::<Vec<_>>(), ["9", "10", "100"]);
}

#[test]
fn lists_for_some_within_some_and_of_users() {
    let shop = Shop::new();
    shop.write("ratings.csv", groups() + "U,a0,1\nV,a0,1\nV,a1,1\n")
        .ok("train ratings.csv --out model --rank 2 --regularization 1");
    shop.write("allow.txt", "a0\na3\nb1\nb2\nunknown\n")
        .write("deny.csv", "note,sku\nrecalled,b1\n")
        .write("users.txt", "V\n");
    let lists = shop.lists("recommend model --for U --for-file users.txt --allow allow.txt --deny deny.csv", BY_USER);
    assert_eq!(json!(lists), json!({ "U": ["a3", "b2"], "V": ["a3", "b2"] }));
    assert_eq!(shop.lists("audience model --for a3 --top 2", ["item", "user"])["a3"], ["V", "U"]);
    assert!(
        shop.lists("similar model --top 3", ["item", "similar"])["b0"]
            .iter()
            .all(|item| item.starts_with('b') && item != "b0")
    );
    assert!(
        shop.lists("similar model --users --top 19", ["user", "similar"])["u1"].iter().all(|user| user[1..]
            .parse::<u32>()
            .unwrap()
            % 2
            == 1)
    );
    shop.fails("recommend model --for nobody --out lists.csv", 1, &["fold-in"]);
}

#[test]
fn score_and_explain_agree_with_the_lists() {
    let shop = Shop::generated(20_000);
    for flags in
        ["--solver cg", "--solver nonnegative", "--objective spark-explicit --regularization 0.02", "--objective ials"]
    {
        shop.ok(&format!("train ratings.parquet --out model --rank 10 {flags}"));
        shop.ok("recommend model --for 5 --top 1 --out top.jsonl");
        let (top, number) = (shop.rows("top.jsonl").remove(0), |value: &Value| value.as_f64().unwrap());
        let scored = shop
            .write("pairs.csv", format!("user,item\nnobody,1\n5,{}\n", text(&top["item"])))
            .ok("score model pairs.csv --out scores.jsonl");
        let explained = shop.ok(&format!("explain 5 {} --model model", text(&top["item"])));
        let sum: f64 =
            explained["contributions"].as_array().unwrap().iter().map(|past| number(&past["contribution"])).sum();
        assert_eq!(scored["counts"]["pairs scored"], 1);
        for score in [sum, number(&explained["score"]), number(&shop.rows("scores.jsonl")[0]["score"])] {
            assert!((score - number(&top["score"])).abs() < 1e-5, "{flags}: {score} is not {top}");
        }
    }
}

#[test]
fn fold_in_adds_users_and_items_and_leaves_the_rest() {
    let shop = Shop::new();
    shop.write("ratings.csv", groups() + "U,a0,1\n").ok("train ratings.csv --out model --rank 2 --regularization 1");
    shop.write("new.csv", "user,item,rating\nU,a1,1\nW,b0,1\nu1,new,1\nu3,new,1\nu5,new,1\nX,new,1\n")
        .write("pairs.csv", "user,item\nu0,a0\nu7,a1\n");
    let scores = || (shop.ok("score model pairs.csv --out scores.csv"), shop.read("scores.csv")).1;
    let (before, counts) = (scores(), shop.ok("fold-in model new.csv --out model")["counts"].take());
    assert_eq!((scores(), &counts["new users"], &counts["new items"]), (before, &json!(2), &json!(1)));
    let mut lists = shop.lists("recommend model --top 2", BY_USER);
    lists.values_mut().for_each(|list| list.sort());
    assert_eq!(lists["U"], ["a2", "a3"]);
    assert!(lists["W"][0].starts_with('b') && lists["X"][0].starts_with('b') && lists["u7"].contains(&"new".into()));
}

#[test]
fn a_warm_start_begins_near_the_end_though_users_and_items_differ() {
    let shop = Shop::generated(60_000);
    shop.ok("rate shop/events.csv --out earlier.parquet --as-of 2024-12-25");
    shop.ok("train earlier.parquet --out earlier --rank 16");
    let train = |flags: &str| {
        shop.ok(&format!("train ratings.parquet --out model --rank 16 --loss --iterations 2{flags}"))["training"].take()
    };
    let (cold, warm) = (train(""), train(" --warm-start earlier"));
    assert!(
        warm["iterations"][0]["loss"].as_f64() < cold["iterations"][1]["loss"].as_f64()
            && warm["warm_users"].as_u64() > Some(1900)
    );
    shop.fails("train ratings.parquet --out model --rank 8 --warm-start earlier", 2, &["rank 16"]);
}

#[test]
fn early_stopping_keeps_the_best_iteration() {
    let shop = Shop::generated(60_000);
    shop.ok("rate shop/events.csv --out earlier.parquet --as-of 2024-12-15");
    let log = shop.ok("train earlier.parquet --out model --iterations 200 --validation ratings.parquet --patience 3")["training"].take();
    let scores: Vec<f64> =
        log["iterations"].as_array().unwrap().iter().map(|step| step["validation"].as_f64().unwrap()).collect();
    let kept = log["kept"].as_u64().unwrap() as usize;
    assert!(scores.len() == kept + 3 && scores.iter().all(|&score| score <= scores[kept - 1]));
    shop.ok(&format!("train earlier.parquet --out plain --iterations {kept}"));
    assert!(shop.fingerprint("model") == shop.fingerprint("plain"));
    assert_eq!(
        shop.ok("evaluate --model model --test ratings.parquet")["results"][0]["ndcg"]["mean"],
        scores[kept - 1]
    );
}

#[test]
fn als_beats_the_baselines_under_each_split() {
    let shop = Shop::generated(100_000);
    for split in ["--holdout 0.2", "--cut 2024-12-20", "--split last"] {
        let results = shop.ok(&format!("evaluate shop/events.csv --rank 32 --ranking als {split}"))["results"].take();
        assert_eq!([0, 1, 2].map(|i| text(&results[i]["name"])), ["als", "most popular", "trending"]);
        assert!(results[0]["ndcg"]["low"].as_f64() > results[1]["ndcg"]["high"].as_f64(), "{split}: {results}");
    }
    let rows = shop.ok("evaluate shop/events.csv --iterations 1")["rating"]["rows"].take();
    assert!(rows["used"].as_u64().unwrap().abs_diff(90_000) < 5, "{rows}");
}

#[test]
fn metrics_of_a_known_list_and_cold_cases() {
    let shop = Shop::new();
    // By popularity, U's list is A, B, C, D, E.
    let popular: String = ["A", "B", "C", "D", "E"]
        .iter()
        .zip(0..)
        .flat_map(|(item, i)| (i..6).map(move |user| format!("{user},{item},{}\n", 5 - i)))
        .collect();
    shop.write("train.csv", format!("user,item,rating\nU,Z,3\n{popular}"))
        .write("test.csv", "user,item,rating\nU,A,4\nU,C,4\nnew,A,1\n");
    let found = shop.ok("evaluate train.csv --test test.csv --top 5 --objective spark-explicit");
    for (metric, expected) in
        [("precision", 0.4), ("recall", 1.0), ("map", 0.8333), ("ndcg", 0.9197), ("mrr", 1.0), ("rmse", 1.0)]
    {
        assert!((found["results"][2][metric]["mean"].as_f64().unwrap() - expected).abs() < 1e-4, "{metric}: {found}");
    }
    let found = shop.write("test.csv", "user,item\nU,A\nU,new\nnew,A\nU,Z\n").ok("evaluate train.csv --test test.csv");
    assert_eq!(
        found["held_out"],
        json!({ "pairs": 4, "scored_users": 1, "cold_users": 1, "cold_item_pairs": 1, "repeated_pairs": 1 })
    );
    assert_eq!(found["results"][2]["recall"]["mean"], 0.5);
    shop.write("test.csv", "user,item\nU,new\nnew,A\n").fails(
        "evaluate train.csv --test test.csv",
        1,
        &["all 2 held-out pairs are cold"],
    );
    shop.fails("evaluate train.csv", 2, &["no times", "--split last"]);
}

#[test]
fn a_table_with_other_column_names_needs_them_named() {
    let (shop, train) = (Shop::new(), "train table.csv --out model --objective spark-explicit");
    shop.write("table.csv", "user,item,liking\nU,A,4\n").fails(train, 2, &["no rating column", "[table]"]);
    shop.settings("[table]\ncolumns = { user = 'user', item = 'item', rating = 'liking' }").ok(train);
    assert_eq!(shop.ok("explain U A --model model")["contributions"][0]["rating"], 4.0);
    shop.write("table.csv", "user,item,liking\nU,A,4\nU,B,\n").fails(train, 1, &["the rating is missing"]);
    shop.write("deny.csv", "A\n").fails("recommend model --deny deny.csv --out deny.csv", 2, &["also an input"]);
}

#[test]
fn a_system_without_a_solution_names_the_setting() {
    let shop = Shop::new();
    shop.write("ratings.csv", groups()).fails(
        "train ratings.csv --out model --solver exact --regularization 0",
        1,
        &["`regularization`"],
    );
    shop.fails("train ratings.csv --out model --rank 0", 2, &["rank"]);
}

#[test]
fn models_move_to_and_from_spark() {
    Shop::new().python("spark.py");
}

#[test]
fn large_lists_fit_small_memory_and_equal_brute_force() {
    Shop::new().python("large_lists.py");
}
