//! Kafka over its real protocol, against librdkafka's mock cluster.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use recoflow_publisher::wait;
use serde_json::{Value, json};

use super::{Host, once_each};
use crate::servers::{PASSWORD, Server};
use crate::shop::{Shop, repository, wait_until};

/// Has the topic `events`, with four partitions.
pub struct Cluster {
    script: Child,
    replies: BufReader<ChildStdout>,
    brokers: Value,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.script.kill().unwrap();
        self.script.wait().unwrap();
    }
}

impl Cluster {
    pub fn start(shop: &Shop, gate: Option<&str>) -> Cluster {
        let mut python = shop.program("python3");
        python.arg(repository("tests/intake_kafka.py")).args(gate).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = python.spawn().unwrap();
        let mut cluster =
            Cluster { replies: BufReader::new(script.stdout.take().unwrap()), script, brokers: Value::Null };
        cluster.brokers = cluster.reply();
        cluster
    }

    fn reply(&mut self) -> Value {
        serde_json::from_str(&(&mut self.replies).lines().next().unwrap().unwrap()).unwrap()
    }

    fn ask(&mut self, command: Value) -> Value {
        writeln!(self.script.stdin.as_ref().unwrap(), "{command}").unwrap();
        self.reply()
    }

    pub fn send(&mut self, codec: &str, messages: impl IntoIterator<Item = String>) {
        self.ask(json!({ "codec": codec, "send": Vec::from_iter(messages) }));
    }

    /// The sum of the group's offsets.
    pub fn committed(&mut self) -> Value {
        self.ask(json!({ "committed": "recoflow-bus" }))
    }

    pub fn source(&self, more: &str) -> String {
        format!("[[log]]\nname = 'bus'\n[log.kafka]\nbrokers = {}\ntopics = ['events']\n{more}", self.brokers)
    }
}

#[test]
fn copies_share_a_topic_across_rebalances_in_every_compression() {
    let shop = Shop::new();
    let mut kafka = Cluster::start(&shop, None);
    let host = Host::new(&shop, &kafka.source(""));
    for (round, codec) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        kafka.send(codec, (1000 * round..1000 * (round + 1)).map(super::json).chain(["{broken".into()]));
    }
    let first = host.start();
    host.wait_for(&once_each(0..5000));
    assert!(wait(host.journal.rejects(1)).unwrap()[0].1.place.starts_with("topic events, partition 0, offset"));

    let (second, mut sent) = (host.start(), 5000);
    wait_until("the second copy has partitions", || {
        kafka.send("none", (sent..sent + 8).map(super::json));
        sent += 8;
        second.accounts()["bus"].used > 0
    });
    drop(first);
    kafka.send("none", (sent..sent + 100).map(super::json));
    host.wait_for(&once_each(0..sent + 100));
    wait_until("the offsets are committed", || kafka.committed() == sent + 105);
}

#[test]
fn offsets_stay_where_they_are_while_the_store_is_down() {
    let (shop, mut store) = (Shop::new(), Server::durable_redis());
    let mut kafka = Cluster::start(&shop, None);
    let host = Host::new(&shop, &format!("store.url = '{}'\n{}", store.redis_url(), kafka.source("")));
    kafka.send("none", (0..100).map(super::json));
    let inflow = host.start();
    wait_until("the offsets are committed", || kafka.committed() == 100);
    store.kill();
    kafka.send("none", (100..200).map(super::json));
    host.wait_for_note("cannot use");
    drop(inflow);
    assert_eq!(kafka.committed(), 100);
    store.restart();
    let _inflow = host.start();
    host.wait_for(&once_each(0..200));
    assert_eq!(host.deliveries(), 200);
}

fn through_gate(mechanism: &str) {
    let shop = Shop::new();
    let mut kafka = Cluster::start(&shop, Some(mechanism));
    kafka.send("none", (0..10).map(super::json));
    let file = |name: &str| shop.path(name).display().to_string();
    let login = |secret: &str| match mechanism {
        "certificate" => format!("certificate = '{0}.pem'\nkey = '{0}.key'", file(secret)),
        _ => format!("sasl = '{mechanism}'\nusername = 'shop'\npassword = '{secret}'"),
    };
    let [right, wrong] = if mechanism == "certificate" { ["client", "stranger"] } else { [PASSWORD, "hunter3"] };
    // The broker must be trusted, whether by the system's authorities or by the named one, and so must the client.
    let trust = |ca: &str| format!("ca = '{}'\n", file(ca));
    for refused in [login(right), trust("stranger.pem") + &login(right), trust("ca.pem") + &login(wrong)] {
        let host = Host::new(&shop, &kafka.source(&refused));
        let _inflow = host.start();
        assert!(!host.wait_for_note("Kafka: ").contains("hunter"));
        assert_eq!(host.deliveries(), 0);
    }
    let host = Host::new(&shop, &kafka.source(&(trust("ca.pem") + &login(right))));
    let _inflow = host.start();
    host.wait_for(&once_each(0..10));
}

#[test]
fn sasl_and_client_certificates_work_over_tls() {
    std::thread::scope(|scope| {
        for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "certificate"] {
            scope.spawn(move || through_gate(mechanism));
        }
    });
}
