//! Clients that share no code with the service: gRPC from the `.proto` file, schemathesis, and a browser.

use super::client::{Serving, customers, train};
use super::experiments::SPLIT;
use crate::shop::Shop;

fn drive(mut shop: Shop, serving: &Serving, script: &str) {
    shop.env.push(("SERVICE".into(), serving.address.clone()));
    shop.python(script);
}

fn keyed_shop() -> Shop {
    let mut shop = Shop::new();
    train(&shop, SPLIT);
    let user = customers(&shop).swap_remove(30).0;
    let env = [("RECOFLOW_API_KEY", "k-api"), ("RECOFLOW_ADMIN_KEY", "k-admin"), ("CUSTOMER", &user)];
    shop.env.extend(env.map(|(name, value)| (name.into(), value.into())));
    shop
}

#[test]
fn grpc_from_the_proto_file() {
    let shop = keyed_shop();
    let serving = Serving::start(&shop);
    drive(shop, &serving, "serving_grpc.py");
}

#[test]
fn schemathesis_finds_no_server_error() {
    let shop = keyed_shop();
    let serving = Serving::start(&shop);
    drive(shop, &serving, "serving_schema.py");
}

#[test]
fn the_demos_dashboard_in_chromium() {
    let mut shop = Shop::new();
    shop.env.push(("RECOFLOW_ADMIN_KEY".into(), "k-admin".into()));
    let serving = Serving::with(&shop, "demo --serve");
    drive(shop, &serving, "serving_dashboard.py");
}
