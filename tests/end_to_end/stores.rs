//! One contract, kept by every store, and the generations that are built on it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use recoflow_data::Ids;
use recoflow_publisher::*;

use crate::servers::{RedisCluster, Sentinel, Server};
use crate::shop::wait_until;

const MOMENT: Duration = Duration::from_millis(30);
const HOUR: Duration = Duration::from_secs(3600);

fn one(shelf: &Shelf, op: Op) -> Reply {
    wait(shelf.one(op)).unwrap()
}

fn run(shelf: &Shelf, ops: impl IntoIterator<Item = Op>) -> Vec<Reply> {
    wait(shelf.run(ops.into_iter().collect())).unwrap()
}

fn keys_under(shelf: &Shelf, start: &str) -> std::collections::BTreeSet<String> {
    let mut all = std::collections::BTreeSet::new();
    let collect = async |keys: Vec<Key>| {
        all.extend(keys.iter().map(|key| key.as_str().to_owned()));
        Ok(())
    };
    wait(shelf.scan(start, collect)).unwrap();
    all
}

fn values_keep_to_their_keys(shelf: &Shelf) {
    let long = "x".repeat(recoflow_data::MAX_ID_BYTES);
    let ids = ["a", "a:seen", "a*", "{a}", "}a", "a b\r\n", "用户", "a\0", &long];
    let value = |id: &str| [id.as_bytes(), &[0xFF, 0]].concat();
    for id in ids {
        let then = vec![Op::set(shelf.key_for("seen", id), value(id)), Op::set(shelf.key_for("empty", id), [])];
        assert!(one(shelf, Op::Guarded { key: shelf.key_for("seen", id), expected: None, then }).applied());
    }
    one(shelf, Op::Delete(shelf.key_for("seen", "a")));
    let found = run(shelf, ids.map(|id| Op::Get(shelf.key_for("seen", id))));
    assert_eq!(Vec::from_iter(found.into_iter().map(Reply::bytes)), ids.map(|id| (id != "a").then(|| value(id))));
    assert_eq!(one(shelf, Op::Get(shelf.key_for("empty", "a"))).bytes(), Some(Vec::new()));
    assert!(wait(shelf.get(shelf.key_for("seen", &long.repeat(2)))).is_err());
    let then = vec![Op::Delete(shelf.key_for("seen", "b"))];
    assert!(wait(shelf.one(Op::Guarded { key: shelf.key_for("seen", "a"), expected: None, then })).is_err());
}

fn guarded_writes_are_atomic(shelf: &Shelf) {
    let [counter, log] = ["counter", "log"].map(|kind| shelf.key_for(kind, "u"));
    assert!(!one(shelf, Op::Guarded { key: counter.clone(), expected: Some(Vec::new()), then: Vec::new() }).applied());
    let increment = || loop {
        let seen = one(shelf, Op::Get(counter.clone())).text();
        let next = seen.as_ref().map_or(1, |count| count.parse::<u32>().unwrap() + 1).to_string();
        let then =
            vec![Op::set(counter.clone(), &*next), Op::Append { key: log.clone(), value: next.into(), cap: None }];
        if one(shelf, Op::Guarded { key: counter.clone(), expected: seen.map(String::into_bytes), then }).applied() {
            break;
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..25).for_each(|_| increment())))));
    assert_eq!(run(shelf, [Op::Get(counter), Op::Length(log)]), [Reply::Bytes("100".into()), Reply::Number(100)]);
}

fn collections_work(shelf: &Shelf) {
    let (set, hash, stream) = (|| shelf.key("set"), || shelf.key("hash"), || shelf.key("stream"));
    run(shelf, ["a", "b", "a"].map(|member| Op::AddMember(set(), member.into())));
    run(shelf, ["b", "c"].map(|member| Op::RemoveMember(set(), member.into())));
    assert_eq!(one(shelf, Op::Members(set())).members(), ["a"]);

    let sums = run(shelf, [5, -7].map(|by| Op::Increment(hash(), "n".into(), by)));
    assert_eq!(sums, [5, -2].map(Reply::Number));
    one(shelf, Op::SetField(hash(), "f".into(), vec![0xFF]));
    assert_eq!(one(shelf, Op::GetField(hash(), "f".into())).bytes(), Some(vec![0xFF]));
    assert!(wait(shelf.one(Op::Increment(hash(), "f".into(), 1))).is_err());
    one(shelf, Op::DeleteField(hash(), "f".into()));
    assert_eq!(one(shelf, Op::Fields(hash())).fields(), [("n".into(), "-2".into())]);

    assert_eq!(one(shelf, Op::last(stream())).id(), None);
    let appended = run(shelf, (0..8).map(|i| Op::Append { key: stream(), value: vec![i], cap: Some(6) }));
    let ids = Vec::from_iter(appended.iter().map(|reply| reply.id().unwrap()));
    assert!(ids.is_sorted_by(|a, b| a < b) && ids[0].time.abs_diff(recoflow_data::time::now() as u64) < 60_000);
    let values = |op| Vec::from_iter(one(shelf, op).entries().iter().map(|entry| entry.value[0]));
    assert_eq!(values(Op::After { key: stream(), id: EntryId::MIN, count: usize::MAX }), [2, 3, 4, 5, 6, 7]);
    assert_eq!(values(Op::After { key: stream(), id: ids[3], count: 2 }), [4, 5]);
    assert_eq!(values(Op::Latest { key: stream(), up_to: ids[5], count: 2 }), [5, 4]);
    run(shelf, [Op::TrimBefore(stream(), ids[4]), Op::DeleteEntry(stream(), ids[5])]);
    assert_eq!(values(Op::Latest { key: stream(), up_to: EntryId::MAX, count: 9 }), [7, 6, 4]);
    assert_eq!(one(shelf, Op::last(stream())).id(), Some(ids[7]));
    one(shelf, Op::TrimBefore(stream(), EntryId::MAX));
    assert!(one(shelf, Op::Append { key: stream(), value: Vec::new(), cap: None }).id() > Some(ids[7]));
    assert_eq!(one(shelf, Op::Length(stream())).number(), 1);
}

fn expired_keys_are_freed(shelf: &Shelf) {
    let key = |name| shelf.list_key("t", Subject::Live, name);
    run(shelf, ["gone", "renewed", "kept"].map(|name| Op::set_for(key(name), name, MOMENT)));
    run(shelf, [Op::set_for(key("renewed"), "", HOUR), Op::set(key("kept"), ""), Op::set_for(key("cut"), "", HOUR)]);
    run(shelf, [Op::Increment(key("hash"), "n".into(), 1), Op::Expire(key("hash"), MOMENT)]);
    run(shelf, [Op::Expire(key("cut"), MOMENT), Op::Expire(key("never"), HOUR)]);
    let left = ["shop:t:live:kept", "shop:t:live:renewed"];
    wait_until("the keys are freed", || keys_under(shelf, "t:").iter().eq(left));
    assert_eq!(one(shelf, Op::Increment(key("hash"), "n".into(), 1)).number(), 1);
}

fn a_lease_has_one_holder(shelf: &Shelf) {
    let [first, second, brief] = [HOUR, HOUR, MOMENT].map(|term| Lease::new(shelf, "job", term));
    let acquire = |lease: &Lease| wait(lease.acquire()).unwrap();
    assert_eq!([&first, &second, &first].map(acquire), [true, false, true]);
    wait(second.release()).unwrap();
    assert!(wait(first.renew()).unwrap());
    wait(first.release()).unwrap();
    wait_until("it is free", || acquire(&brief));
    wait_until("it has run out", || acquire(&second));
    assert!(!one(shelf, brief.guard(vec![Op::set(shelf.key_for("offset", "job"), "1")])).applied());
}

/// A generation in which every list names it.
fn written(shelf: &Shelf) -> Generation<'_> {
    let (generation, mut batch) = (Generation::begin(shelf, Default::default()).unwrap(), Batch::new(Subject::User));
    let mut json = Vec::new();
    ListEncoder::new(&Ids::from_iter([generation.name()])).encode([0], &mut json);
    (0..300).for_each(|user| batch.push(&user.to_string(), &json));
    generation.add(&Batch::from_bytes(&batch.to_bytes()).unwrap()).unwrap();
    generation
}

fn publish(shelf: &Shelf, mut generation: Generation<'_>) -> Result<String> {
    let summary = generation.go_live(&["hot".into()], Measures::default())?;
    shelf.remove_old().map(|()| summary.generation)
}

fn generations_are_whole(shelf: &Shelf) {
    assert_eq!(shelf.list_for("7").unwrap(), None);
    let (earlier, later) = (written(shelf), written(shelf));
    let blob = Vec::from_iter((0..5_000_000u32).map(|i| (i % 251) as u8));
    Batch::blob("ranker", &blob).for_each(|batch| later.add(&batch).unwrap());
    let name = publish(shelf, later).unwrap();
    assert!(wait(shelf.blob(&name, "ranker")).unwrap() == Some(blob));
    assert!(matches!(publish(shelf, earlier), Err(Error::Superseded)));
    assert!(matches!(publish(shelf, Generation::begin(shelf, Default::default()).unwrap()), Err(Error::Refused(_))));

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let publish =
            || (0..15).for_each(|_| assert!(matches!(publish(shelf, written(shelf)), Ok(_) | Err(Error::Superseded))));
        let publishers = [scope.spawn(publish), scope.spawn(publish)];
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                let served = shelf.list_for("299").unwrap().unwrap();
                assert_eq!(served.items, [served.generation]);
            }
        });
        let outcomes = publishers.map(|publisher| publisher.join().is_ok());
        is_done.store(true, Relaxed);
        assert_eq!(outcomes, [true; 2]);
    });
    assert_eq!(shelf.list_for("stranger").unwrap().unwrap().items, ["hot"]);
    assert_eq!(keys_under(shelf, "g").len(), 2 * 302);

    let (kept, under_way) = (wait(shelf.kept()).unwrap(), written(shelf));
    assert_eq!(shelf.roll_back().unwrap(), kept[1]);
    assert!(shelf.roll_back().is_err() && matches!(publish(shelf, under_way), Err(Error::Superseded)));
    assert_eq!(shelf.list_for("7").unwrap().unwrap().items, kept[1..]);
}

fn keeps_the_contract(url: &str, folder: &Path) {
    let shelf = &Shelf::open(url, folder, "shop").unwrap();
    values_keep_to_their_keys(shelf);
    guarded_writes_are_atomic(shelf);
    collections_work(shelf);
    expired_keys_are_freed(shelf);
    a_lease_has_one_holder(shelf);
    generations_are_whole(shelf);
    // Each runtime can end before the next begins.
    for _ in 0..2 {
        let (runtime, shelf) = (tokio::runtime::Runtime::new().unwrap(), Shelf::open(url, folder, "shop").unwrap());
        let read = runtime.spawn(async move { shelf.with_patience(Patience::LONG).kept().await });
        assert_eq!(runtime.block_on(read).unwrap().unwrap().len(), 2);
    }
}

#[test]
fn redis() {
    keeps_the_contract(&Server::redis().redis_url(), Path::new(""));
}

#[test]
fn valkey() {
    keeps_the_contract(&Server::valkey().redis_url(), Path::new(""));
}

#[test]
fn sentinel() {
    keeps_the_contract(&Sentinel::start().url(), Path::new(""));
}

#[test]
fn cluster() {
    let cluster = RedisCluster::start();
    keeps_the_contract(&cluster.nodes[0].redis_url(), Path::new(""));
    assert!(cluster.nodes.iter().all(|node| node.ask::<usize>("DBSIZE") > 100));
}

#[test]
fn embedded() {
    keeps_the_contract("embedded", tempfile::tempdir().unwrap().path());
}
