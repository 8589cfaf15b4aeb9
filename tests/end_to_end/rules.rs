//! What the rating rule makes of small logs with known answers.

use serde_json::json;

use crate::shop::{PLAIN, Shop, ratings};

const DAY: i64 = 86_400;
const NOW: i64 = 1_709_222_400;

#[test]
fn weights_add_and_an_unknown_action_is_named() {
    let shop = Shop::new();
    shop.settings(&format!("{PLAIN}weights = {{ view = 1, purchase = 10 }}"));
    let (found, rows) =
        shop.write("log.csv", "user,item,action\nU,A,view\nU,A, View\nU,A,PV\nU,B,Buy\nU,C,ping\n").rate("log.csv");
    assert_eq!(found, ratings(&[("U", "A", 3.0), ("U", "B", 10.0)]));
    assert_eq!((&rows["unknown_actions"], &rows["dropped"]), (&json!({ "ping": 1 }), &json!({ "unknown action": 1 })));
}

#[test]
fn a_repeated_line_counts_once_only_with_an_event_id() {
    let shop = Shop::new();
    shop.settings(PLAIN)
        .write("ids.csv", "user,item,event_id\nU,A,7\nU,A,7\nU,B,7\nU,C,\nU,C,\n")
        .write("none.csv", "user,item\nU,A\nU,A\n");
    assert_eq!(shop.rate("ids.csv").0, ratings(&[("U", "A", 1.0), ("U", "B", 1.0), ("U", "C", 2.0)]));
    assert_eq!(shop.rate("none.csv").0, ratings(&[("U", "A", 2.0)]));
}

#[test]
fn the_latest_explicit_rating_counts_as_it_stands() {
    let shop = Shop::new();
    for rows in ["U,A,2,2020-01-01\nU,A,5,2021-01-01", "U,A,5,2021-01-01\nU,A,2,2020-01-01"] {
        let log = format!("user,item,rating,time\n{rows}\nU,B,4,2010-01-01\nU,B,1,2011-01-01\n");
        assert_eq!(shop.write("log.csv", log).rate("log.csv").0, ratings(&[("U", "A", 5.0), ("U", "B", 1.0)]));
    }
}

#[test]
fn an_undo_takes_back_in_any_order_and_never_below_zero() {
    let (shop, mut lines) =
        (Shop::new(), ["U,A,cart", "U,A,cart", "U,A,uncart", "U,B,uncart", "U,C,cart", "U,C,Remove From Cart"]);
    for _ in 0..lines.len() {
        lines.rotate_left(1);
        shop.settings(PLAIN).write("log.csv", format!("user,item,action\n{}", lines.join("\n")));
        assert_eq!(shop.rate("log.csv").0, ratings(&[("U", "A", 3.0)]));
    }
}

#[test]
fn quantities_net_but_multiply_only_on_request() {
    let shop = Shop::new();
    shop.settings(PLAIN).write("log.csv", "user,item,quantity\nU,A,48\nU,B,12\nU,B,-12\nU,C,4\nU,C,-1\n");
    assert_eq!(shop.rate("log.csv").0, ratings(&[("U", "A", 1.0), ("U", "C", 0.75)]));
    assert_eq!(
        shop.settings(&format!("{PLAIN}multiply_by_quantity = true")).rate("log.csv").0,
        ratings(&[("U", "A", 48.0), ("U", "C", 3.0)])
    );
}

#[test]
fn decay_is_exact_and_later_events_are_counted_out() {
    let shop = Shop::new();
    shop.settings("[rating]\nhalf_life = '10d'\ndamping = 'none'");
    let (found, rows) = shop
        .write("log.csv", format!("user,item,time\nU,A,{}\nU,A,{}\n", NOW - 20 * DAY, NOW + 1))
        .rate(&format!("log.csv --as-of {NOW}"));
    assert_eq!((found, &rows["dropped"]), (ratings(&[("U", "A", 0.25)]), &json!({ "after the as-of time": 1 })));
}

#[test]
fn an_ancient_event_still_gives_a_rating_a_list_and_a_seen_item() {
    let shop = Shop::new();
    shop.write("log.csv", format!("user,item,time\nU,A,{}\nV,A,{NOW}\nV,B,{NOW}\n", NOW - 7305 * DAY));
    assert!(shop.rate("log.csv").0[&("U".into(), "A".into())] > 0.0);
    assert_eq!(shop.lists("run log.csv", ["user", "item"])["U"], ["B"]);
}

#[test]
fn windows_are_calendar_days_in_the_logs_zone_whatever_the_hosts() {
    let mut shop = Shop::new();
    let times = [
        "2024-03-01T01:00:00+09:00",
        "2024-02-29 16:00:00Z",
        "1709222400",
        "1709222400000",
        "2024-03-01 00:00",
        "2024-02-29 23:59",
    ];
    shop.write("log.csv", format!("user,item,time\n{}", times.map(|time| format!("U,A,{time}\n")).concat()));
    shop.settings(&format!("[log]\ntime_zone = 'Asia/Shanghai'\n{PLAIN}window = '1d'"));
    for zone in ["America/Los_Angeles", "Asia/Tokyo"] {
        shop.env = vec![("TZ".into(), zone.into())];
        let (found, rows) = shop.rate("log.csv");
        assert_eq!((found, &rows["dropped"]), (ratings(&[("U", "A", 5.0)]), &json!({ "before the window": 1 })));
    }
}

#[test]
fn stray_dates_are_reported_and_do_not_move_the_as_of_time() {
    let (shop, month) =
        (Shop::new(), (0..300).map(|i| format!("U,{i},{}\n", NOW - 400 * DAY - i * DAY / 10)).collect::<String>());
    let (clean, _) = shop.write("log.csv", format!("user,item,time\n{month}")).rate("log.csv");
    // One in the future is left out. One that may be real is kept.
    for (stray, kept) in [("2099-01-01", 0), ("2024-03-01", 1)] {
        let (mut found, _) = shop.write("log.csv", format!("user,item,time\n{month}V,A,{stray}\n")).rate("log.csv");
        assert_eq!(found.len(), 300 + kept);
        found.retain(|(user, _), _| user == "U");
        assert_eq!(found, clean);
        assert!(shop.ok("rate log.csv --out out.csv")["warnings"][0].as_str().unwrap().contains(stray));
    }
}

#[test]
fn what_looks_like_a_mistake_is_reported() {
    let shop = Shop::new();
    for (log, warning) in [
        ("user,item,action\nU,A,order\nU,A,refund\n", "undoes `purchase`"),
        ("user,item,date\nU,A,240301\n", "`time_format`"),
        (&format!("user,item,date\n{}U,A,2026-03-01\n", "U,A,2024-03-01\n".repeat(50)), "stray"),
    ] {
        let warnings = shop.write("log.csv", log).ok("rate log.csv --out out.csv")["warnings"].to_string();
        assert!(warnings.contains(warning), "{warnings}");
    }
}

#[test]
fn filters_robots_and_minimum_counts_each_account_for_their_rows() {
    let shop = Shop::new();
    let robot: String = (0..6).map(|i| format!("R,{i},{},8.8.8.8,200,Firefox\n", NOW - i)).collect();
    let rows = [
        "U,A,@,8.8.8.8,200,Firefox",
        "V,A,@,::1,304,Firefox",
        "V,B,@,::1,304,Firefox",
        "W,A,@,10.1.2.3,200,Firefox",
        "W,A,@,8.8.8.8,404,Firefox",
        "W,A,@,8.8.8.8,200,GoogleBot",
        ",A,@,8.8.8.8,200,Firefox",
        "NULL,A,@,8.8.8.8,200,Firefox",
        "W,,@,8.8.8.8,200,Firefox",
    ];
    shop.write(
        "log.csv",
        format!("user,item,time,ip,status,agent\n{robot}{}", rows.join("\n").replace('@', &NOW.to_string())),
    );
    shop.settings(&format!(
        "[log]\nmissing = ['NULL']\nkeep = [{{ column = 'status', values = [200, 304] }}]\n\
         drop = [{{ name = 'office', column = 'ip', networks = ['10.0.0.0/8'] }}, {{ column = 'agent', pattern = '(?i)bot' }}]\n\
         {PLAIN}robot_events = 5\nmin_item_users = 2"
    ));
    let (found, rows) = shop.rate("log.csv");
    assert_eq!(found, ratings(&[("U", "A", 1.0), ("V", "A", 1.0)]));
    let expected = json!({ "filter on status": 1, "filter office": 1, "filter on agent": 1, "no user": 2, "no item": 1, "robot": 6, "min_item_users": 1 });
    assert_eq!(rows["dropped"], expected);
}
