//! One contract, kept by every store, and the generations that are built on it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use recoflow_data::Ids;
use recoflow_publisher::*;

use crate::servers::Server;

fn ids(texts: &[&str]) -> Ids {
    texts.iter().collect()
}

fn keeps_the_contract(store: &dyn Store) {
    let long = "x".repeat(recoflow_data::MAX_ID_BYTES);
    let names = ids(&["a", "a:seen", "a*", "{a}", "a b\r\n", "用户", "a\0", &long]);
    store.put("s:1:", &names, &names).unwrap();
    store.put("s:2:", &ids(&["a"]), &ids(&["other"])).unwrap();
    for name in names.iter() {
        assert_eq!(store.get(Key { scope: "s:1:", name }).unwrap().as_deref(), Some(name));
    }
    assert_eq!(store.count("s:2:", &names).unwrap(), 1);

    store.delete_where("s?", &|_| true).unwrap();
    store.delete_where("s:", &|rest| rest.starts_with(b"1:")).unwrap();
    assert_eq!([store.count("s:1:", &names).unwrap(), store.count("s:2:", &names).unwrap()], [0, 1]);

    let counter = Key { scope: "s:", name: "counter" };
    assert!(!store.compare_and_set(counter, Some(""), "1").unwrap());
    let increment = || loop {
        let seen = store.get(counter).unwrap();
        let next = seen.as_ref().map_or(1, |count| count.parse::<u32>().unwrap() + 1);
        if store.compare_and_set(counter, seen.as_deref(), &next.to_string()).unwrap() {
            break;
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..25).for_each(|_| increment())))));
    assert_eq!(store.get(counter).unwrap().unwrap(), "100");
}

/// A generation in which every list names it.
fn written(shelf: &Shelf) -> Generation<'_> {
    let (generation, users) =
        (Generation::begin(shelf).unwrap(), Ids::from_iter((0..300).map(|user| user.to_string())));
    let batch =
        ListEncoder::new(&ids(&[&generation.name()])).batch(Subject::User, users.iter().map(|user| (user, &[0][..])));
    generation.add(&Batch::from_bytes(&batch.to_bytes()).unwrap()).unwrap();
    generation
}

fn generations_are_whole(store: Box<dyn Store>) {
    let (shelf, hot) = (&Shelf::new(store, "shop").unwrap(), &["hot".to_owned()]);
    assert_eq!(shelf.list_for("7").unwrap(), None);
    let (earlier, later) = (written(shelf), written(shelf));
    later.publish(hot).unwrap().1.unwrap();
    assert!(matches!(earlier.publish(hot), Err(Error::Superseded(_))));
    assert!(matches!(Generation::begin(shelf).unwrap().publish(hot), Err(Error::Refused(_))));

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let publish =
            || (0..15).for_each(|_| assert!(matches!(written(shelf).publish(hot), Ok(_) | Err(Error::Superseded(_)))));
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
    assert_eq!(shelf.list_for("stranger").unwrap().unwrap().items, hot);
}

#[test]
fn redis() {
    let server = Server::redis();
    let store = RedisStore::open(&server.redis_url()).unwrap();
    keeps_the_contract(&store);
    server.ask::<()>("CLIENT KILL TYPE normal");
    generations_are_whole(Box::new(store));
}

#[test]
fn embedded() {
    let folder = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(folder.path()).unwrap();
    keeps_the_contract(&store);
    generations_are_whole(Box::new(store));
}
