//! What a run leaves in the data folder.

use serde_json::Value;

use crate::servers::{PASSWORD, free_port};
use crate::shop::{Shop, text};

fn kept(shop: &Shop) -> Vec<String> {
    let files = std::fs::read_dir(shop.path("recoflow-data/runs")).unwrap();
    let mut names =
        Vec::from_iter(files.map(|file| format!("recoflow-data/runs/{}", file.unwrap().file_name().display())));
    names.sort();
    names
}

#[test]
fn every_run_leaves_a_page_on_which_text_stays_text() {
    let shop = Shop::generated(20_000);
    let log = "user,item,action\nU,A,view\nV,B,view\nV,A,<img src=x onerror=alert(1)>\n";
    shop.write("<b>.csv", log).ok("run <b>.csv");
    let page = shop.read(&kept(&shop)[0]);
    assert!(page.contains("&lt;img") && page.contains("&lt;b&gt;.csv") && !page.contains("<img"));

    let reports = [(); 2].map(|()| shop.ok("run shop/events.csv --rank 8 --top 10"));
    let [.., json, html] = &reports[1]["outputs"].as_array().unwrap()[..] else { panic!() };
    let (json, page) = (serde_json::from_str::<Value>(&shop.read(&text(json))).unwrap(), shop.read(&text(html)));
    assert_eq!((&json["version"], &json["report"]), (&1.into(), &reports[1]));
    let parts =
        ["Published g3", "shop/events.csv", "half_life", "20,000", "Stage times", "Quality gate", "<svg", "trending"];
    assert!(
        parts.iter().all(|part| page.contains(part)) && !page.contains("<script") && !page.contains("http:"),
        "{page}"
    );
}

#[test]
fn a_failed_run_leaves_its_reason_but_no_secret_and_old_reports_are_pruned() {
    let (shop, port) = (Shop::new(), free_port());
    shop.write("recoflow-data/runs/1-notes.json", "mine").settings(&format!(
        "[log]\ndatabase = 'postgres://shop:{PASSWORD}@127.0.0.1:{port}/shop'\nquery = 'select 1'\n[schedule]\nkeep_reports = 2"
    ));
    (0..3).for_each(|_| drop(shop.fails("run", 1, &[])));
    shop.fails(&format!("run --store redis://:{PASSWORD}@127.0.0.1:{port}"), 1, &[]);
    let names = kept(&shop);
    assert!(names.len() == 5 && names[4].ends_with("-failed.json"), "{names:?}");
    for report in names[1..].iter().map(|name| shop.read(name)) {
        assert!(report.contains("cannot") && !report.contains(PASSWORD) && !report.contains("postgres://"), "{report}");
    }
}
