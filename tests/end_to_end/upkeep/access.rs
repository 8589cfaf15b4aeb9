//! Passwords, ACL users, TLS, and shops that share a server.

use super::shop_on;
use crate::servers::{PASSWORD, Server, free_port};
use crate::shop::{Shop, text};

#[test]
fn an_acl_user_needs_only_its_own_keys_and_no_dangerous_command() {
    let rights = "~shop:* +@all -@dangerous";
    let redis = Server::redis_with(&format!("user default off\nuser wary on >p@ss/{PASSWORD} {rights}"));
    let url = |login: &str| format!("redis://{login}@{}/2", redis.address());
    let shop = shop_on(&url(&format!("wary:p%40ss%2F{PASSWORD}")), 10);
    let reports = ["a", "b", "a"].map(|mark| shop.ok(&format!("publish {mark}.csv --prefix shop")));
    assert!(text(&reports[2]["warnings"][0]).contains("INFO") && !reports[2].to_string().contains(PASSWORD));
    shop.ok("rollback --prefix shop");
    shop.fails("publish a.csv", 1, &["NOPERM"]);
    for (login, code) in [(format!("wary:{PASSWORD}"), 1), (format!("wary:p@ss/{PASSWORD}"), 2)] {
        assert!(!shop.fails(&format!("status --store {}", url(&login)), code, &[]).contains(PASSWORD));
    }
    shop.fails(&format!("status --store {}", redis.redis_url()), 1, &["NOAUTH"]);
}

#[test]
fn sentinels_can_have_a_password_of_their_own() {
    let primary = Server::redis_with(&format!("requirepass {PASSWORD}"));
    let sentinel = Server::redis_with(&format!(
        "sentinel monitor shop 127.0.0.1 {} 1\nsentinel auth-pass shop {PASSWORD}\nrequirepass other",
        primary.port
    ));
    let url = format!("redis+sentinel://:{PASSWORD}@127.0.0.1:{},{}", free_port(), sentinel.address());
    let shop = shop_on(&format!("{url}/shop/1?sentinel_password=other"), 10);
    assert!(!shop.ok("publish a.csv").to_string().contains(PASSWORD));
    shop.fails(&format!("status --store {url}"), 2, &["name the primary"]);
    shop.fails(
        &format!("status --store redis+sentinel://{}/shed?sentinel_password=other", sentinel.address()),
        1,
        &["no such"],
    );
}

fn certify(shop: &Shop, name: &str, more: &str) {
    let line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name} -keyout {name}.key \
         -out {name}.pem {more}"
    );
    let output = shop.program("openssl").args(line.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn tls_checks_the_server_and_can_prove_the_client() {
    let port = free_port();
    let url = format!("rediss://127.0.0.1:{port}");
    let shop = shop_on(&format!("{url}?ca=ca.pem&cert=client.pem&key=client.key"), 10);
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    [("ca", ""), ("stranger", ""), ("server", signed), ("client", signed)]
        .iter()
        .for_each(|(name, more)| certify(&shop, name, more));
    let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| shop.path(name).display().to_string());
    let redis = Server::redis_with(&format!(
        "tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}"
    ));
    redis.ask::<()>("PING");
    shop.ok("publish a.csv");
    assert_eq!(redis.ask::<String>("GET recoflow:current"), "g1");
    shop.fails(&format!("status --store {url}?ca=stranger.pem&cert=client.pem&key=client.key"), 1, &["certificate"]);
    shop.fails(&format!("status --store {url}?ca=ca.pem"), 1, &[]);
    shop.fails(&format!("status --store {url}?ca=missing.pem"), 2, &["`ca`"]);
}

#[test]
fn shops_share_a_server_under_prefixes_that_begin_alike() {
    let redis = Server::redis();
    let shop = shop_on(&redis.redis_url(), 10);
    ["shop:garden", "shop2"].iter().for_each(|prefix| drop(shop.ok(&format!("publish b.csv --prefix {prefix}"))));
    (0..4).for_each(|_| drop(shop.ok("publish a.csv --prefix shop")));
    let first = |prefix| text(&shop.ok(&format!("show 3 --prefix {prefix}"))["items"][0]["id"]);
    assert_eq!(["shop", "shop:garden", "shop2"].map(first), ["a-0", "b-0", "b-0"]);
    shop.fails("status --prefix shop:g1", 2, &["prefix"]);
}
