//! A Redis stream as a source.

use recoflow_publisher::wait;
use redis::streams::StreamPendingReply;

use super::{Host, json, once_each, pair};
use crate::servers::Server;
use crate::shop::{Shop, wait_until};

fn add(server: &Server, events: impl IntoIterator<Item = usize>) {
    let mut pipe = redis::pipe();
    for (user, item) in events.into_iter().map(pair) {
        pipe.cmd("XADD").arg(&["clicks", "*", "visitor", &user, "sku", &item, "event", "click", "note", "a \"b\"\n"]);
    }
    pipe.exec(&mut redis::Client::open(server.redis_url()).unwrap().get_connection().unwrap()).unwrap();
}

#[test]
fn copies_share_a_stream_and_take_over_what_a_dead_one_had_read() {
    let (shop, mut source) = (Shop::new(), Server::durable_redis());
    let settings = format!("[[log]]\nname = 'app'\nredis = {{ url = '{}', key = 'clicks' }}", source.redis_url());
    let host = Host::new(&shop, &settings);
    add(&source, 0..100);
    source.ask::<()>("XGROUP CREATE clicks recoflow-app 0");
    source.ask::<()>("XREADGROUP GROUP recoflow-app dead COUNT 40 STREAMS clicks >");
    let copies = [host.start(), host.start()];
    source.ask::<()>("XADD clicks * visitor u0 sku i0 ts yesterday");
    source.ask::<()>(&format!("XADD clicks * data {}", json(100)));
    add(&source, 101..5000);
    host.wait_for(&once_each(0..5000));
    assert!(wait(host.journal.rejects(1)).unwrap()[0].1.reason.contains("`yesterday` is not a time"));

    source.restart();
    add(&source, 5000..5100);
    host.wait_for(&once_each(0..5100));
    wait_until("all is acknowledged", || source.ask::<StreamPendingReply>("XPENDING clicks recoflow-app").count() == 0);

    // Everything is delivered again, and counts once.
    source.ask::<()>("XGROUP SETID clicks recoflow-app 0");
    wait_until("the stream has been read again", || host.deliveries() >= 2 * 5100);
    drop(copies);
    assert_eq!(host.uncovered(None), once_each(0..5100));
    assert_eq!(host.read(&host.history()), once_each(0..5100));
}

#[test]
fn an_entry_is_acknowledged_only_once_it_is_stored() {
    let (shop, source, mut store) = (Shop::new(), Server::valkey(), Server::durable_redis());
    let redis = format!("{{ url = '{}', key = 'clicks', field = 'line' }}", source.redis_url());
    let log = format!("[[log]]\nname = 'app'\nredis = {redis}\ncolumns = {{ user = 1, item = 2 }}");
    let host = Host::new(&shop, &format!("store.url = '{}'\n{log}", store.redis_url()));
    store.kill();
    let inflow = host.start();
    source.ask::<()>("XADD clicks * host web1 line u1,i1");
    host.wait_for_note("cannot use");
    drop(inflow);
    assert_eq!(source.ask::<StreamPendingReply>("XPENDING clicks recoflow-app").count(), 1);
    store.restart();
    let _inflow = host.start();
    host.wait_for(&once_each([1]));
}
