//! Events from Kafka, Redis streams and growing files, and their archive.

mod archive;
mod closing;
mod files;
mod kafka;
mod messages;
mod redis_streams;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use recoflow_data::log::{Account, LogReader, Rule};
use recoflow_data::read::Share;
use recoflow_intake::{Delivery, EntryId, Event, History, Journal, Resolver, SHARDS};
use recoflow_pipeline::inflow::Inflow;
use recoflow_pipeline::{Context, Settings};
use recoflow_publisher::{Shelf, wait};

use crate::shop::{Shop, wait_until};

/// How many times each user has touched each item.
type Counts = BTreeMap<(String, String), usize>;

/// Event `n` of a stream in which no two have the same user and item.
fn pair(n: usize) -> (String, String) {
    (format!("u{}", n % 37), format!("i{n}"))
}

fn once_each(events: impl IntoIterator<Item = usize>) -> Counts {
    events.into_iter().map(|n| (pair(n), 1)).collect()
}

fn json(n: usize) -> String {
    let (user, item) = pair(n);
    format!(r#"{{"user":"{user}","item":"{item}","action":"view"}}"#)
}

/// What one process with these settings sees.
struct Host {
    context: Context,
    shelf: Shelf,
    journal: Journal,
}

impl Host {
    /// Paths in the settings are relative to the shop's folder, and the data folder is `data` unless they name another.
    fn new(shop: &Shop, settings: &str) -> Host {
        let file = shop.write("host.toml", settings).path("host.toml");
        let mut settings = Settings::load(Some(&file)).unwrap();
        settings.dir.get_or_insert(shop.path("data"));
        let shelf = Shelf::open(&settings.store.url, &settings.dir().join("store"), &settings.store.prefix).unwrap();
        Host { context: Context::new(settings, Arc::default()).unwrap(), journal: Journal::new(&shelf), shelf }
    }

    fn start(&self) -> Inflow {
        self.context.start_inflow(&self.shelf, false).unwrap()
    }

    fn each_delivery(&self, mut visit: impl FnMut(usize, EntryId, &Event<'_>)) {
        let shards = wait(self.journal.read((0..SHARDS).map(|shard| (shard, EntryId::MIN)), 1 << 20)).unwrap();
        for (shard, entries) in shards.iter().enumerate() {
            entries.iter().for_each(|entry| entry.events().unwrap().iter().for_each(|e| visit(shard, entry.id, e)));
        }
    }

    fn deliveries(&self) -> usize {
        let mut count = 0;
        self.each_delivery(|_, _, _| count += 1);
        count
    }

    /// The journal's events that `history` has not counted, as the real-time layer replays them.
    fn uncovered(&self, history: Option<&History>) -> Counts {
        let actions = Rule::new(&self.context.settings.rating).unwrap().actions;
        let (mut counts, mut seen, mut resolver) = (Counts::new(), BTreeSet::new(), Resolver::new(&actions));
        self.each_delivery(|shard, entry, event| {
            let (key, action) = ((event.user.to_owned(), event.item.to_owned()), resolver.action(event));
            let delivery = Delivery::of(event, 0, shard, entry);
            let is_covered = history.is_some_and(|history| history.offsets.covers(event.source, &delivery));
            if seen.insert((event.identity, key.clone(), action)) && !is_covered && action.is_some() {
                *counts.entry(key).or_default() += 1;
            }
        });
        counts
    }

    fn wait_for(&self, expected: &Counts) {
        let mut notes = Vec::new();
        wait_until("the journal has every event", || {
            notes.extend(self.context.progress.take_notes().into_iter().inspect(|note| eprintln!("{note}")));
            let counts = self.uncovered(None);
            expected.iter().all(|(key, count)| counts.get(key) >= Some(count))
        });
        assert_eq!(self.uncovered(None), *expected, "{notes:?}");
    }

    fn wait_for_note(&self, words: &str) -> String {
        let mut found = None;
        wait_until(&format!("a note says {words}"), || {
            let notes = self.context.progress.take_notes().into_iter().inspect(|note| eprintln!("{note}"));
            found = { notes }.find(|note| note.contains(words));
            found.is_some()
        });
        found.unwrap()
    }

    /// What a run would read.
    fn history(&self) -> History {
        self.context.history(&[], Some(&self.shelf)).unwrap()
    }

    /// The events that a job finds in its log, less the repeats of an id.
    fn read(&self, history: &History) -> Counts {
        let actions = Rule::new(&self.context.settings.rating).unwrap().actions;
        let reader = LogReader::new(&history.log, &actions, Share::WHOLE).unwrap();
        let (mut counts, mut seen, mut next) = (Counts::new(), BTreeSet::new(), reader.thread(&self.context.progress));
        while let Some(block) = next(&mut Account::default()).unwrap() {
            for (i, &action) in block.actions.iter().enumerate() {
                let text =
                    |span: recoflow_data::read::Span| String::from_utf8(block.text[span.range()].into()).unwrap();
                let (key, id) = ((text(block.users[i]), text(block.items[i])), block.ids.get(i).copied().unwrap_or(0));
                if id == 0 || seen.insert((id, key.clone(), action)) {
                    *counts.entry(key).or_default() += 1;
                }
            }
        }
        counts
    }
}
