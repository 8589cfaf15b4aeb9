//! Tuning, the learned weights, and the reasons that they give.

use serde_json::{Value, json};

use super::{TABLES, log, shown};
use crate::servers::Server;
use crate::shop::{Shop, text};

fn ndcg(results: &Value, name: &str) -> f64 {
    results.as_array().unwrap().iter().find(|result| result["name"] == name).unwrap()["ndcg"]["mean"].as_f64().unwrap()
}

#[test]
fn the_blend_beats_its_sources_and_the_tuning_is_reused() {
    let shop = Shop::generated(120_000);
    let first = shop.settings(TABLES).ok("run shop/events.csv --out first.csv");
    let (results, tuning) = (&first["quality"]["results"], &first["tuning"]);
    assert_eq!(
        (&first["ranking"]["method"], &results[0]["name"], &tuning["reused"]),
        (&json!("learned"), &json!("blend"), &json!(false))
    );
    for other in ["als", "similar", "together", "content", "hot", "category", "segment", "most popular", "trending"] {
        assert!(ndcg(results, "blend") > ndcg(results, other), "{other}: {results}");
    }
    assert!(text(&tuning["held_out"][1]) < text(&first["quality"]["held_out_from"]));

    let second = shop.ok("run shop/events.csv --out second.csv --threads 3");
    assert_eq!((&second["tuning"]["reused"], &second["tuning"]["chosen"]), (&json!(true), &tuning["chosen"]));
    assert!(shop.read("first.csv") == shop.read("second.csv"));
    assert_eq!(shop.ok("run shop/events.csv --prefix other")["tuning"]["reused"], false);
    let set = shop.settings("[rating]\nhalf_life = '9d'").ok("run shop/events.csv --rank 12 --prefix set");
    assert_eq!(
        (&set["tuning"]["chosen"]["half_life"], &set["training"]["settings"]["rank"]),
        (&json!("9d"), &json!(12))
    );

    let results = &shop.settings("").ok("evaluate shop/events.csv")["results"];
    assert!(ndcg(results, "blend") > ndcg(results, "als"), "{results}");
}

#[test]
fn workers_make_the_same_lists() {
    let shop = Shop::generated(60_000);
    let workers = [(); 3].map(|()| Server::worker(shop.settings(TABLES), "--threads 1"));
    let alone = shop.ok("run shop/events.csv --out alone.csv --prefix alone");
    let addresses = workers.each_ref().map(Server::address).join(",");
    let together = shop.ok(&format!("run shop/events.csv --out together.csv --workers {addresses}"));
    assert!(shop.read("alone.csv") == shop.read("together.csv"));
    assert_eq!(
        [&alone["quality"], &alone["ranking"], &alone["lists"]],
        [&together["quality"], &together["ranking"], &together["lists"]]
    );
    assert_eq!(alone["ranking"]["method"], "learned");
}

#[test]
fn with_little_to_go_on_everyone_has_a_sound_list_and_the_report_says_why() {
    let shop = Shop::new();
    let report = shop
        .write("log.csv", "user,item,action\nU,A,view\nU,B,view\nV,B,view\nV,C,view\nW,B,view\nX,A,dislike\n")
        .ok("run log.csv");
    assert!(
        report["ranking"]["method"] == "fixed"
            && text(&report["ranking"]["fallback"]).contains("no times")
            && report["quality"].is_null()
    );
    assert_eq!([shown(&shop, "X", "id"), shown(&shop, "X", "source")], [["B", "C"], ["hot", "hot"]]);
    let report = shop
        .write("timed.csv", log(&[("U", "A", "view", 20, 1), ("V", "B", "view", 0, 1)]))
        .ok("run timed.csv --prefix timed");
    assert!(text(&report["ranking"]["fallback"]).contains("too few"));
}

#[test]
fn explain_names_the_source_and_the_features() {
    let shop = Shop::generated(30_000);
    shop.settings(TABLES).ok("run shop/events.csv");
    let (items, sources) = (shown(&shop, "7", "id"), shown(&shop, "7", "source"));
    let reasons = &shop.ok(&format!("explain 7 {}", items[2]))["reasons"];
    assert_eq!((&reasons["rank"], text(&reasons["source"])), (&json!(3), sources[2].clone()));
    assert!(
        reasons["features"][0][1].as_f64().unwrap() > 0.0 && reasons["because"][0]["item"].is_string(),
        "{reasons}"
    );
    let seen = text(&reasons["because"][0]["item"]);
    assert_eq!(shop.ok(&format!("explain 7 {seen}"))["reasons"]["ineligible"], "they have seen it");
}

#[test]
fn tune_writes_its_choice_into_the_settings() {
    let shop = Shop::generated(40_000);
    let tuning =
        shop.settings("# mine\n[log]\npaths = ['shop/events.csv']\n[model]\nrank = 16 # small\n").ok("tune")["tuning"]
            .take();
    let scores =
        Vec::from_iter(tuning["tried"].as_array().unwrap().iter().map(|tried| tried["ndcg"].as_f64().unwrap()));
    assert!(scores.len() > 12 && scores.iter().any(|&score| score > scores[0]), "{tuning}");
    let (file, report) = (shop.read("recoflow.toml"), shop.ok("run"));
    assert!(
        file.starts_with("# mine\n")
            && file.contains(" # small\n")
            && file.contains(&format!("half_life = {}", tuning["chosen"]["half_life"])),
        "{file}"
    );
    assert!(
        report["tuning"].is_null()
            && ["rank", "alpha", "regularization"]
                .iter()
                .all(|key| report["training"]["settings"][key] == tuning["chosen"][key])
    );
    shop.write("plain.csv", "user,item\nU,A\n").fails("tune plain.csv", 2, &["no times"]);
}

#[test]
fn flags_for_training_are_refused_where_nothing_is_trained() {
    let shop = Shop::new();
    shop.fails("import spark --out model --rank 8", 2, &["--rank"]);
    for flag in ["--rank", "--alpha"] {
        shop.fails(&format!("evaluate --model model --test test.csv {flag} 8"), 2, &[flag, "cannot be used with"]);
    }
}
