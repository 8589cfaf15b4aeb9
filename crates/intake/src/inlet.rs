//! What every source does with the messages that it has read: events to the journal, bad ones to the rejects.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use recoflow_data::log::{Account, Arrival, Arrivals};
use recoflow_data::read::Record;
use recoflow_data::spelling::{printable, quoted};
use recoflow_data::{Progress, lock, time};

use crate::{Event, Journal, Kind, Origin, Reject, Result};

/// A source that keeps failing says so this often.
const NOTE_EVERY: Duration = Duration::from_secs(30);

/// Rows without any event, after which the settings are more likely wrong than the traffic dull.
const FRUITLESS: u64 = 100;

const MAX_UNKNOWN_NOTED: usize = 20;

/// Where a record came from.
pub struct Place {
    /// The identity of an event without an id. The same for every delivery.
    pub identity: u64,
    pub origin: Origin,
    /// The time of an event without one, if the broker knows better than the clock.
    pub time: Option<i64>,
}

/// One source's way into the journal.
pub struct Inlet {
    pub(crate) name: String,
    pub(crate) journal: Journal,
    progress: Arc<Progress>,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    account: Account,
    unknown: BTreeSet<String>,
    last_trouble: Option<Instant>,
    last_reject: Option<Instant>,
}

fn is_due(last: &mut Option<Instant>) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= NOTE_EVERY);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

impl Inlet {
    pub fn new(name: &str, journal: &Journal, progress: &Arc<Progress>) -> Inlet {
        Inlet {
            name: name.to_owned(),
            journal: journal.clone(),
            progress: Arc::clone(progress),
            ledger: Mutex::default(),
        }
    }

    /// What has become of the rows that this process has read.
    pub fn account(&self) -> Account {
        lock(&self.ledger).account.clone()
    }

    /// The journal's form of what has arrived.
    pub fn events<'a>(&'a self, arrivals: &[Arrival<'a>], place: impl Fn(&Record) -> Place) -> Vec<Event<'a>> {
        let arrived = time::now();
        let event = |arrival: &Arrival<'a>| {
            let (&Arrival { user, item, action, amount, .. }, place) = (arrival, place(arrival.record));
            let kind = match (arrival.is_rating, arrival.is_undo) {
                (true, _) => Kind::Rated,
                (_, true) => Kind::Undone,
                _ => Kind::Done,
            };
            let origin =
                if arrival.id.is_some() && place.origin == Origin::Message { Origin::Id } else { place.origin };
            let (time, identity) =
                (arrival.time.or(place.time).unwrap_or(arrived), arrival.id.unwrap_or(place.identity.max(1)));
            let source = &self.name;
            Event { user, item, action, kind, time, amount, identity, origin, source, arrived, moved_from: None }
        };
        arrivals.iter().map(event).collect()
    }

    /// Returns once all is stored, however long the store takes to come back. `name` says where a record came from.
    pub(crate) async fn store(
        &self,
        messages: &[&[u8]],
        arrivals: Arrivals<'_>,
        place: impl Fn(&Record) -> Place,
        name: impl Fn(&Record) -> String,
    ) {
        let events = self.events(&arrivals.events(), place);
        let reject = |(record, reason): &(Record, String)| {
            Reject::new(&self.name, name(record), reason, &messages[record.message][record.bytes.clone()])
        };
        let rejects: Vec<Reject> = arrivals.rejects.iter().rev().take(Reject::MAX_KEPT).rev().map(reject).collect();
        self.insist(async || self.journal.append(&events).await).await;
        self.insist(async || self.journal.reject(&rejects).await).await;
        if let Some(Reject { place, reason, .. }) =
            rejects.first().filter(|_| is_due(&mut lock(&self.ledger).last_reject))
        {
            self.note(format!("{}: {reason}; such messages go to the rejects stream", printable(place)));
        }
        self.enter(&arrivals.account);
    }

    /// Tries until it works.
    pub(crate) async fn insist<T>(&self, work: impl AsyncFn() -> Result<T>) -> T {
        let mut pause = Duration::from_millis(20);
        loop {
            match work().await {
                Ok(done) => return done,
                Err(error) => self.trouble(&error),
            }
            tokio::time::sleep(pause).await;
            pause = (2 * pause).min(Duration::from_secs(2));
        }
    }

    /// Counts rows that have been dealt with.
    pub fn enter(&self, rows: &Account) {
        let Ledger { account, unknown, .. } = &mut *lock(&self.ledger);
        for name in rows.unknown_actions.keys() {
            if unknown.len() < MAX_UNKNOWN_NOTED && unknown.insert(name.clone()) {
                let advice = "its events are kept, and count once `weights` under [rating] names it";
                self.note(format!("the action {} has no weight; {advice}", quoted(name)));
            }
        }
        let before = account.read;
        account.merge(rows.clone());
        // These two grow with every new spelling, and a stream has no end.
        (account.actions, account.columns) = Default::default();
        if account.used == 0 && before < FRUITLESS && account.read >= FRUITLESS {
            let fates = account.dropped.iter().map(|(rule, count)| format!("{rule}: {count}, ")).collect::<String>();
            self.note(format!("no row has given an event yet ({fates}malformed: {})", account.malformed));
        }
    }

    pub(crate) fn trouble(&self, error: &dyn std::fmt::Display) {
        if is_due(&mut lock(&self.ledger).last_trouble) {
            self.note(format!("{error}; trying again"));
        }
    }

    fn note(&self, note: String) {
        self.progress.note(format!("source `{}`: {note}", self.name));
    }
}
