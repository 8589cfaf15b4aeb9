//! The archive: what a run reads of it, what the store may then drop, and erasure.

use std::fs;

use recoflow_data::Progress;
use recoflow_data::log::{MessageReader, Rule};
use recoflow_data::storage::Location;
use recoflow_data::time::{self, DAY};
use recoflow_intake::{Archive, Event, History, Kind, Offsets, Origin};
use recoflow_publisher::{Batch, Generation, Subject, wait};

use super::{Host, once_each, pair};
use crate::servers::Server;
use crate::shop::{Shop, wait_until};

/// The identity of an event with this id.
fn of_id(id: usize) -> u64 {
    let reader = MessageReader::for_broker(&Default::default(), &Rule::new(&Default::default()).unwrap().actions);
    let message = format!(r#"{{"user": "u", "item": "i", "event_id": {id}}}"#);
    reader.unwrap().read(&[message.as_bytes()]).unwrap().events()[0].id.unwrap()
}

impl Host {
    /// Appends events as a source named `bus` would, each with its number as its id or as its place.
    fn send(&self, events: impl IntoIterator<Item = usize>, origin: Origin, arrived: i64) {
        let pairs = Vec::from_iter(events.into_iter().map(|n| (pair(n), of_id(n))));
        let event = pairs.iter().map(|((user, item), identity)| Event {
            user,
            item,
            action: "view",
            kind: Kind::Done,
            time: arrived,
            amount: 1.0,
            identity: *identity,
            origin,
            source: "bus",
            arrived,
            moved_from: None,
        });
        wait(self.journal.append(&Vec::from_iter(event))).unwrap();
    }

    fn send_now(&self, events: impl IntoIterator<Item = usize>) {
        self.send(events, Origin::Message, time::now());
    }

    fn archive(&self) -> Archive {
        let folder = Location::Disk(self.context.settings.dir().join("archive"));
        Archive { folder, window: self.context.settings.stream.window().unwrap(), allow_gap: false }
    }

    /// One round of the archiver. Returns where the archive is, if not here.
    fn tend(&self) -> Option<String> {
        self.archive().tend(&self.journal, &Progress::default(), false).unwrap()
    }

    fn files(&self) -> Vec<String> {
        let Archive { folder, .. } = self.archive();
        let names = folder.files(2).unwrap().into_iter().map(|file| file.location.below(&folder));
        names.filter(|name| name.ends_with(".parquet")).collect()
    }

    fn publish(&self, history: &History) {
        let (mut generation, mut lists) =
            (Generation::begin(&self.shelf, Default::default()).unwrap(), Batch::new(Subject::User));
        lists.push("u", br#"["i"]"#);
        let offsets = history.offsets.to_bytes();
        Batch::blob(Offsets::BLOB, &offsets).chain([lists]).for_each(|batch| generation.add(&batch).unwrap());
        generation.go_live(&["i".into()], Default::default()).unwrap();
    }
}

#[test]
fn a_run_counts_each_event_once_and_leaves_the_later_ones_to_the_real_time_layer() {
    let shop = Shop::new();
    let host = Host::new(&shop, "");
    assert!(host.context.history(&[], Some(&host.shelf)).err().unwrap().to_string().contains("name a log"));
    assert!(!shop.path("data/archive").exists());
    host.send_now(0..100);
    host.tend();
    host.send_now(50..150);
    let history = host.history();
    // A late event, and a redelivery of a counted one.
    host.send([150, 7], Origin::Message, time::now() - DAY);
    assert_eq!((host.read(&history), host.uncovered(Some(&history))), (once_each(0..150), once_each([150])));
    assert_eq!(Offsets::from_bytes(&history.offsets.to_bytes()).unwrap(), history.offsets);

    // Naming the archive's own folder adds nothing, and another shop's prefix sees none of it.
    let named = host.context.history(&[shop.path("data/archive").display().to_string()], None).unwrap();
    assert_eq!(host.read(&named), once_each(0..150));
    assert!(Host::new(&shop, "store.prefix = 'other'").context.history(&[], None).is_err());
}

#[test]
fn a_source_is_read_from_its_log_or_from_the_archive_unless_both_have_ids() {
    for has_ids in [false, true] {
        let shop = Shop::new();
        let row = |n| format!("{},{},view,{n}\n", pair(n).0, pair(n).1);
        let header = if has_ids { "user,item,action,event_id\n" } else { "user,item,action,number\n" };
        let bus = "kafka = { brokers = ['127.0.0.1:1'], topics = ['events'] }";
        let host = Host::new(&shop, &format!("[[log]]\nname = 'bus'\npaths = ['dump.csv']\n{bus}"));
        let origin = if has_ids { Origin::Id } else { Origin::Message };
        host.send(0..20, origin, time::now() - 60_000);
        shop.write("dump.csv", header.to_owned() + &String::from_iter((0..20).map(row)));
        host.send(20..30, origin, time::now() + 60_000);
        let (history, read) = (host.history(), if has_ids { 30 } else { 20 });
        assert_eq!((host.read(&history), host.uncovered(Some(&history))), (once_each(0..read), once_each(read..30)));
    }
}

#[test]
fn a_finished_day_is_merged_and_any_step_can_be_taken_again_after_a_kill() {
    let shop = Shop::new();
    let (host, old) = (Host::new(&shop, ""), 19_783 * DAY);
    let brief = || host.archive().tend(&host.journal, &Progress::default(), true).unwrap();
    let edit = |change: &dyn Fn(&mut serde_json::Value)| {
        let mut state = serde_json::from_str(&shop.read("data/archive/_archive.json")).unwrap();
        change(&mut state);
        shop.write("data/archive/_archive.json", state.to_string());
    };
    host.send(0..10, Origin::Message, old);
    brief();
    let before: serde_json::Value = serde_json::from_str(&shop.read("data/archive/_archive.json")).unwrap();
    host.send(5..20, Origin::Message, old);
    brief();
    let small = host.files();
    assert!(small.len() == 2 && small[0].starts_with("day=2024-03-01/new-"), "{small:?}");

    // Killed after writing a file, and before saying so.
    edit(&|state| {
        for (journal, reached) in state["journals"].as_object_mut().unwrap() {
            reached["writing"] = reached["archived"].take();
            reached["archived"] = before["journals"][journal]["archived"].clone();
        }
    });
    host.send_now(20..30);
    brief();
    assert_eq!((&host.files()[..2], host.files().len()), (&small[..], 3));

    // Killed after writing the merged file, and before deleting the last small one.
    let last = fs::read(shop.path("data/archive").join(&small[1])).unwrap();
    host.tend();
    let merged = host.files();
    assert!(merged.len() == 2 && merged[0].starts_with("day=2024-03-01/all-"), "{merged:?}");
    shop.write(&format!("data/archive/{}", small[1]), last);
    edit(&|state| state["merging"] = serde_json::json!([merged[0], small]));
    assert_eq!(host.archive().snapshot().unwrap().files.len(), 2);
    assert_eq!((host.read(&host.history()), host.files()), (once_each(0..30), merged));

    let count = "import pyarrow.parquet as p; t = p.read_table('data/archive'); assert len(t) == 30, t";
    assert!(shop.program("python3").args(["-c", count]).status().unwrap().success());
}

#[test]
fn the_store_drops_only_what_is_old_archived_and_consumed_and_another_host_notices() {
    let (shop, redis) = (Shop::new(), Server::redis());
    let host = |dir: &str, more: &str| {
        Host::new(
            &shop,
            &format!("dir = '{dir}'\nstore.url = '{}'\n[stream]\nwindow = '1s'\n{more}", redis.redis_url()),
        )
    };
    let (server, trainer, third) = (host("server", ""), host("trainer", ""), host("third", ""));
    let pass_the_window = || {
        let began = time::now();
        wait_until("the window has passed", || time::now() > began + 1100);
    };
    server.send_now(0..100);
    assert_eq!(server.tend(), None);
    pass_the_window();
    server.tend();
    assert_eq!(server.deliveries(), 100);

    // The host that trains takes the archive over, while the store still has all of it.
    let first = trainer.history();
    assert_eq!(trainer.read(&first), once_each(0..100));
    assert!(server.tend().unwrap().contains("trainer/archive"));
    trainer.publish(&first);
    server.send_now(100..200);
    trainer.publish(&trainer.history());
    pass_the_window();
    trainer.tend();
    // A rollback would need these.
    assert_eq!(server.uncovered(None), once_each(100..200));
    trainer.publish(&trainer.history());
    trainer.tend();
    assert_eq!((server.deliveries(), trainer.read(&trainer.history())), (0, once_each(0..200)));

    let refusal = third.context.history(&[], Some(&third.shelf)).err().unwrap().to_string();
    assert!(refusal.contains("trainer/archive") && refusal.contains("allow_gap"), "{refusal}");
    server.send_now(200..201);
    let anew = host("third", "allow_gap = true");
    assert_eq!(anew.read(&anew.history()), once_each([200]));
    assert_eq!(third.read(&third.history()), once_each([200]));
}

#[test]
fn an_erased_user_leaves_the_journal_and_every_archive_and_does_not_come_back() {
    let (shop, redis) = (Shop::new(), Server::redis());
    let host = |dir: &str| Host::new(&shop, &format!("dir = '{dir}'\nstore.url = '{}'", redis.redis_url()));
    let (server, trainer) = (host("server"), host("trainer"));
    let others = |events: std::ops::Range<usize>| once_each(events.filter(|&n| pair(n).0 != "u3"));
    server.send_now(0..200);
    server.tend();
    let (history, before) = (trainer.history(), time::now());
    server.send_now(200..400);
    for message in ["{u3", r#"{"user":"\u00753"#, "GET /?uid=%753&", "{u31"] {
        let reject =
            serde_json::json!({ "version": 1, "source": "bus", "place": "", "reason": "", "message": message });
        let append = recoflow_publisher::Op::Append {
            key: server.shelf.key("rejects"),
            value: reject.to_string().into(),
            cap: None,
        };
        wait(server.shelf.one(append)).unwrap();
    }

    server.archive().forget(&server.journal, "u3", &Progress::default()).unwrap();
    assert_eq!((server.uncovered(None), server.uncovered(Some(&history))), (others(0..400), others(200..400)));
    assert_eq!(server.read(&server.context.history(&[], None).unwrap()), others(0..200));
    assert!(matches!(&wait(server.journal.rejects(9)).unwrap()[..], [(_, kept)] if kept.message == "{u31"));

    // A redelivery of their past, and something that they do afterwards.
    server.send([3], Origin::Message, before);
    server.send([3 + 37 * 20], Origin::Message, time::now() + 1);
    let mut expected = others(0..400);
    expected.extend(once_each([3 + 37 * 20]));
    assert_eq!(trainer.read(&trainer.history()), expected);
}
