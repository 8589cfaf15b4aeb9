//! Keys, other sites' pages, limits, outages and stopping.

use std::fs::OpenOptions;
use std::io::{Read, Write};

use serde_json::{Value, json};

use super::client::{Reply, Serving, ids, numbered, publish, shop_on};
use crate::servers::{Sentinel, Server};
use crate::shop::{Shop, signal, wait_until};

const CLICK: &str = r#"[{"user": "u", "item": "i0", "action": "click"}]"#;

const FOR_PROGRAMS: [(&str, &str); 9] = [
    ("GET /v1/users/u/recommendations", ""),
    ("POST /v1/users/u/feed", ""),
    ("GET /v1/items/i0/similar", ""),
    ("GET /v1/hot", ""),
    ("HEAD /v1/hot", ""),
    ("GET /v1/new", ""),
    ("PUT /v1/users/u", "{}"),
    ("POST /v1/events", CLICK),
    ("GET /metrics", ""),
];

const FOR_ADMINS: [(&str, &str); 8] = [
    ("PUT /v1/items/x", "{}"),
    ("DELETE /v1/items/x", ""),
    ("DELETE /v1/users/x", ""),
    ("GET /v1/exposures", ""),
    ("GET /", ""),
    ("GET /dashboard/overview", ""),
    ("GET /dashboard/user?id=u", ""),
    ("GET /dashboard/item?id=i0", ""),
];

fn small_shop(mut shop: Shop, keys: &[(&str, &str)]) -> Shop {
    publish(&shop, &[("u", &numbered(0..30))]);
    shop.env.extend(keys.iter().map(|(name, key)| (format!("RECOFLOW_{name}_KEY"), key.to_string())));
    shop
}

#[track_caller]
fn expect(serving: &Serving, routes: &[(&str, &str)], headers: &[&str], status: u16) {
    for (request, body) in routes {
        let reply = serving.raw(request, headers, body);
        assert_eq!(if reply.status == 204 { 200 } else { reply.status }, status, "{request} {headers:?}: {reply:?}");
    }
}

#[test]
fn each_route_needs_its_key() {
    let (api, admin, wrong) =
        ("Authorization: Bearer k-api", "Authorization: bearer k-admin", "Authorization: Bearer k-ap");
    let shop = small_shop(Shop::new(), &[("API", "k-api"), ("ADMIN", "k-admin")]);
    let serving = Serving::start(shop.settings("[serve]\naccess_log = true"));
    expect(
        &serving,
        &[("GET /healthz", ""), ("GET /readyz", ""), ("GET /openapi.json", "")],
        &["Host: shop.example"],
        200,
    );
    for (headers, programs, admins) in
        [(&[][..], 401, 401), (&[wrong], 401, 401), (&[api], 200, 403), (&[admin], 200, 200)]
    {
        expect(&serving, &FOR_PROGRAMS, headers, programs);
        expect(&serving, &FOR_ADMINS, headers, admins);
    }
    wait_until("requests are logged", || serving.logged("request").is_some());
    assert!(serving.log.lock().unwrap().iter().all(|line| !line.contains("k-a")));

    let shop = small_shop(Shop::new(), &[("API", "k-api")]);
    let serving = Serving::start(&shop);
    expect(&serving, &FOR_ADMINS, &[], 401);
    expect(&serving, &FOR_ADMINS, &[api], 403);
    small_shop(Shop::new(), &[("API", "same"), ("ADMIN", "same")]).fails("serve --listen 127.0.0.1:0", 2, &["differ"]);
}

#[test]
fn pages_of_other_sites_are_refused() {
    let shop = small_shop(Shop::new(), &[]);
    let serving = Serving::start(shop.settings("[serve]\nhosts = ['reco.example']"));
    let (all, own) = ([&FOR_PROGRAMS[..], &FOR_ADMINS].concat(), format!("Origin: http://{}", serving.address));
    let foreign =
        ["Origin: https://other.example", "Origin: null", "Origin: http://127.0.0.1:1", "Host: other.example"];
    for header in foreign.into_iter().chain(["Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site"]) {
        expect(&serving, &all, &[header], 403);
    }
    assert_eq!(ids(&serving.page("u", json!({}))), numbered(0..10));
    for header in [&*own, "Sec-Fetch-Site: same-origin", "Host: localhost:80", "Host: [::1]", "Host: reco.example"] {
        expect(&serving, &all, &[header], 200);
    }
    expect(&serving, &[("GET /", "")], &["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"], 200);
}

#[test]
fn bad_requests_get_problem_documents() {
    let shop = small_shop(Shop::new(), &[]);
    let serving = Serving::start(&shop);
    let long = format!("GET /v1/users/{}/recommendations", "x".repeat(1025));
    let (deep, many) = ("[".repeat(100_000), format!("[{}]", ["{}"; 10_001].join(",")));
    for (request, body, status, words) in [
        (&*long, "", 400, "1024"),
        ("GET /v1/hot?count=0", "", 400, "count"),
        ("GET /v1/new?cuont=2", "", 400, "cuont"),
        ("POST /v1/events", r#"{"user": "u"}"#, 400, "event 1: `item`"),
        ("GET /v1/hot?count=1001", "", 400, "count"),
        ("GET /v1/hot?count=-1", "", 400, "count"),
        ("GET /v1/items/%FF/similar", "", 400, "UTF-8"),
        ("GET /v1/exposures?after=x", "", 400, "cursor"),
        ("POST /v1/users/u/feed", r#"{"cuont": 3}"#, 400, "cuont"),
        ("POST /v1/users/u/feed", r#"{"timestamp": -1}"#, 400, "timestamp"),
        ("POST /v1/events", &deep, 400, "JSON"),
        ("POST /v1/events", &many, 413, "10000"),
        ("POST /v1/events", r#"[{"user": "u", "action": "click"}]"#, 400, "event 1: `item`"),
        ("POST /v1/events", &CLICK.replace('}', r#", "time": "soon"}"#), 400, "not a time"),
        ("PUT /v1/users/u", r#"{"age": -4}"#, 400, "age"),
        ("GET /v2/hot", "", 404, "route"),
        ("POST /v1/hot", "", 405, "GET"),
    ] {
        serving.raw(request, &[], body).refused(status, words);
    }
    Reply::read(serving.begin("POST /v1/events", &[], 5 << 20)).refused(413, "KiB");
    assert_eq!(ids(&serving.page("u", json!({}))), numbered(0..10));
    let metrics = serving.raw("GET /metrics", &[], "").text;
    assert!(
        metrics.contains(r#"recoflow_requests_total{operation="hot",protocol="http",status="400"} 3"#),
        "{metrics}"
    );
}

#[test]
fn overload_is_shed_and_a_stop_lets_requests_finish() {
    let shop = small_shop(Shop::new(), &[]);
    let mut serving = Serving::start(shop.settings("[serve]\nmax_requests = 1"));
    // The server asks for the body only once the request has the one place.
    let (mut slow, mut go_on) = (serving.begin("POST /v1/users/u/feed", &["Expect: 100-continue"], 2), [0; 25]);
    slow.read_exact(&mut go_on).unwrap();
    assert_eq!(&go_on, b"HTTP/1.1 100 Continue\r\n\r\n");
    let shed = serving.send("GET /v1/hot", Value::Null);
    assert!(shed.status == 503 && shed.head.contains("retry-after: 1"));
    serving.get("/healthz");

    signal(serving.child.id(), "TERM");
    wait_until("it stops listening", || serving.logged("stopping").is_some());
    slow.write_all(b"{}").unwrap();
    assert_eq!(ids(&Reply::read(slow).ok()), numbered(0..10));
    assert!(serving.child.wait().unwrap().success());
}

#[test]
fn an_outage_degrades_reads_refuses_writes_and_passes() {
    let mut redis = Server::durable_redis();
    let shop = small_shop(shop_on(&redis.redis_url()), &[]);
    let serving = Serving::start(&shop);
    serving.send("DELETE /v1/items/i0", Value::Null).ok();
    // First it hangs, and then it is gone.
    for (round, hangs) in [true, false].into_iter().enumerate() {
        let earlier = serving.page("u", json!({"count": 2}));
        assert_eq!(ids(&earlier), numbered(1 + 2 * round..3 + 2 * round));
        signal(redis.child.id(), if hangs { "STOP" } else { "KILL" });
        for list in [serving.get("/v1/users/u/recommendations"), serving.page("u", json!({}))] {
            assert!(list["degraded"] == true && ids(&list) == numbered(1..11), "{list}");
        }
        wait_until("it is not ready", || serving.send("GET /readyz", Value::Null).status == 503);
        assert!(serving.get("/v1/hot")["degraded"] == true && serving.get("/healthz")["status"] == "ok");
        serving.send("POST /v1/users/u/feed", json!({"timestamp": 1})).refused(503, "store");
        expect(&serving, &[&FOR_PROGRAMS[6..8], &FOR_ADMINS[..3]].concat(), &[], 503);

        if hangs {
            signal(redis.child.id(), "CONT")
        } else {
            redis.restart()
        }
        wait_until("it recovers", || serving.get("/v1/users/u/recommendations")["degraded"] == false);
        wait_until("it takes events", || {
            serving.raw("POST /v1/events", &[], &CLICK.replace("\"u\"", "\"w\"")).status == 200
        });
    }
    assert!(serving.logged("store_down").is_some() && serving.logged("store_up").is_some());
}

#[test]
fn the_feed_and_the_intake_follow_a_sentinels_failover() {
    let mut servers = Sentinel::start();
    let shop = small_shop(shop_on(&servers.url()), &[]);
    let view = |item: &str| json!({"user": "u", "item": item, "action": "view", "event_id": item});
    let web = "[[log]]\nname = 'web'\npaths = ['app.log']\nfollow = true";
    let serving = Serving::start(shop.write("app.log", format!("{}\n", view("i0"))).settings(web));
    let goes_on_from = |item: &str| {
        let list = serving.get("/v1/users/u/recommendations");
        list["degraded"] == false && ids(&list)[0] == item
    };
    serving.send("POST /v1/events", view("i1")).ok();
    wait_until("both events count", || goes_on_from("i2"));
    let first = serving.page("u", json!({"count": 3}));
    assert_eq!(ids(&first), numbered(2..5));
    // Redis replicates after it has answered, so the primary goes only once the replica has the page.
    wait_until("the replica has it", || !servers.replica.ask::<Vec<String>>("KEYS *:feed:*").is_empty());

    servers.primary.kill();
    let mut log = OpenOptions::new().append(true).open(shop.path("app.log")).unwrap();
    writeln!(log, "{}", view("i2")).unwrap();
    wait_until("it takes events", || serving.send("POST /v1/events", view("i3")).status == 200);
    wait_until("all four events count", || goes_on_from("i4"));
    let second = serving.page("u", json!({"count": 3}));
    assert_eq!((ids(&second), &second["previous"]), (numbered(5..8), &first["timestamp"]));
}
