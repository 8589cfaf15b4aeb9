//! The loop: read the journal into the window, and refresh the lists of those whose events changed.

use std::sync::Arc;
use std::time::Duration;

use recoflow_data::log::{Action, Rule};
use recoflow_data::time;
use recoflow_engine::window::{Incoming, Window};
use recoflow_feed::{Log, Snapshot, Watcher};
use recoflow_intake::{Cursors, Delivery, EntryId, Event, Journal, Offsets, Resolver, SHARDS, shard_of};
use recoflow_publisher::{Patience, Shelf};
use recoflow_ranking::Pulse;
use serde_json::json;

use super::heartbeat::Heartbeat;
use super::queue::Queue;
use super::refresh::Refresh;
use super::shares::Shares;
use crate::inflow::intake_error;
use crate::upkeep::publish::store_error;
use crate::{Context, Result};

/// How soon the appends of other processes are noticed.
const POLL: Duration = Duration::from_millis(15);
const AFTER_FAILURE: Duration = Duration::from_millis(250);

/// The entries of a shard that one round reads.
const ENTRIES: usize = 256;

/// The lists that one round refreshes: of those who just did something, and of those who can wait.
const LISTS: [usize; 2] = [768, 96];

/// The journal's events as one generation's rule numbers their actions.
struct Reading {
    rule: Rule,
    resolver: Resolver,
    window: Window<Delivery>,
    cursors: Cursors,
    /// The shards that are being read, and those of them that have been read to their end once.
    shards: u64,
    caught_up: u64,
}

impl Reading {
    fn new(rule: &Rule) -> Reading {
        let (resolver, window) = (Resolver::new(&rule.actions), Window::new(rule));
        Reading { rule: rule.clone(), resolver, window, cursors: Cursors::default(), shards: 0, caught_up: 0 }
    }
}

pub(super) struct Follower<'a> {
    context: &'a Context,
    shelf: Shelf,
    journal: Journal,
    watcher: &'a Watcher,
    shares: &'a Shares,
    log: &'a Log,
    /// The rule of this process's own settings, for when no generation has one.
    own_rule: (Rule, Resolver),
    span: i64,
    /// The generation that the window was reviewed for, and what that has consumed.
    adopted: Option<(Arc<Snapshot>, Offsets)>,
    reading: Reading,
    /// The names of the sources, by their numbers in the window's deliveries.
    sources: Vec<String>,
    /// In the order of [`LISTS`].
    queues: [Queue; 2],
    heartbeat: Heartbeat,
}

impl<'a> Follower<'a> {
    /// `rule` is that of the settings, and `span` how long an event stays in the window.
    pub fn new(
        context: &'a Context,
        shelf: &Shelf,
        watcher: &'a Watcher,
        shares: &'a Shares,
        log: &'a Log,
        (rule, span): (Rule, i64),
    ) -> Follower<'a> {
        let shelf = shelf.with_patience(Patience { limit: Duration::from_secs(5), retries: 1 });
        Follower {
            context,
            journal: Journal::new(&shelf),
            shelf,
            watcher,
            shares,
            log,
            span,
            adopted: None,
            reading: Reading::new(&rule),
            own_rule: (rule.clone(), Resolver::new(&rule.actions)),
            sources: Vec::new(),
            queues: Default::default(),
            heartbeat: Heartbeat::new(),
        }
    }

    pub async fn run(mut self) {
        let (mut appends, mut last_error) = (self.journal.appends(), None);
        while !self.context.progress.is_cancelled() {
            match self.round().await {
                Ok(is_busy) => {
                    last_error = None;
                    if !is_busy {
                        appends.wait(POLL).await;
                    }
                }
                Err(error) => {
                    if last_error.replace(error.clone()).as_ref() != Some(&error) {
                        self.log.error("follow_failed", json!({"error": error.to_string()}));
                    }
                    // The store may come back with less than it had, or with other entries.
                    (self.reading, self.adopted) = (Reading::new(&self.own_rule.0), None);
                    tokio::time::sleep(AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Returns whether there is more to do at once.
    async fn round(&mut self) -> Result<bool> {
        let (snapshot, shards) = (self.watcher.snapshot(), self.shares.claimed());
        let is_same = |(known, _): &(Arc<Snapshot>, Offsets)| {
            (&known.generation, &known.summary) == (&snapshot.generation, &snapshot.summary)
        };
        let is_new = !self.adopted.as_ref().is_some_and(is_same);
        if is_new {
            self.adopt(&snapshot).await?;
        }
        if is_new || shards != self.reading.shards {
            self.review(shards);
        }
        let was_caught_up = if is_new { 0 } else { self.reading.caught_up };

        // What ages out changes a list too, but nobody is waiting for that.
        self.reading.window.expire(time::now() - self.span);
        self.heartbeat.has_changed |= self.reading.window.settle(|user| self.queues[1].push(user));
        let has_more = self.read(&snapshot).await?;
        let (Reading { window, caught_up, .. }, [prompt, later]) = (&mut self.reading, &mut self.queues);
        self.heartbeat.has_changed |= window.settle(|user| {
            if was_caught_up >> shard_of(user) & 1 == 1 {
                prompt.push(user);
            }
        });
        let arrived = *caught_up & !was_caught_up;
        if arrived != 0 {
            let mut active: Vec<(&str, i64)> =
                window.active().filter(|(user, _)| arrived >> shard_of(user) & 1 == 1).collect();
            active.sort_unstable_by_key(|(_, latest)| std::cmp::Reverse(*latest));
            active.iter().for_each(|(user, _)| later.push(user));
        }

        let mut users: Vec<Arc<str>> =
            self.queues.iter_mut().zip(LISTS).flat_map(|(queue, most)| queue.take(most)).collect();
        users.retain(|user| self.reading.caught_up >> shard_of(user) & 1 == 1);
        users.sort_unstable();
        users.dedup();
        let refresh = Refresh { context: self.context, shelf: &self.shelf, snapshot: &snapshot, span: self.span };
        let writes =
            refresh.lists(Vec::from_iter(users.iter().map(|user| (&**user, self.reading.window.recent(user))))).await?;
        if !writes.is_empty() && self.shares.certain() & self.reading.shards != self.reading.shards {
            // Another may have written newer lists by now. If the shards turn out to be still ours, these follow then.
            users.iter().for_each(|user| self.queues[0].push(user));
            return Ok(false);
        }
        self.shelf.run(writes).await.map_err(store_error)?;
        if self.heartbeat.is_due() && self.reading.caught_up == shards {
            let pulse = Pulse::new(&snapshot.ranker, time::now(), shards, self.reading.window.ticks());
            self.heartbeat.write(&self.shelf, &self.shares.name, &pulse).await.map_err(store_error)?;
        }
        Ok(has_more || self.queues.iter().any(|queue| !queue.is_empty()))
    }

    async fn adopt(&mut self, snapshot: &Arc<Snapshot>) -> Result<()> {
        let blob = self.shelf.blob(&snapshot.generation, Offsets::BLOB).await.map_err(store_error)?;
        let offsets = Offsets::from_bytes(&blob.unwrap_or_default()).map_err(intake_error)?;
        let (rule, before) = (&snapshot.ranker.reckoner().rule, &self.reading.rule.settings);
        let was_bare = self.adopted.as_ref().is_some_and(|(known, _)| known.is_bare);
        // Other weights number the actions in another way, so the journal is read again.
        if (&rule.settings.weights, &rule.settings.undo, snapshot.is_bare) != (&before.weights, &before.undo, was_bare)
        {
            self.reading = Reading::new(rule);
        }
        self.adopted = Some((Arc::clone(snapshot), offsets));
        Ok(())
    }

    /// Lets go of the events of other shards than these, and tells of the rest whether the generation has counted them.
    fn review(&mut self, shards: u64) {
        let (reading, offsets) = (&mut self.reading, self.adopted.as_ref().map(|(_, offsets)| offsets));
        reading.window.review(|delivery| {
            let source = &self.sources[delivery.source as usize];
            (shards >> delivery.shard() & 1 == 1)
                .then(|| offsets.is_some_and(|offsets| offsets.covers(source, delivery)))
        });
        (0..SHARDS)
            .filter(|shard| shards >> shard & 1 == 0)
            .for_each(|shard| reading.cursors[shard] = EntryId::default());
        (reading.shards, reading.caught_up, self.heartbeat.has_changed) = (shards, reading.caught_up & shards, true);
    }

    /// Takes the next entries of each shard into the window, and returns whether any shard has more.
    async fn read(&mut self, snapshot: &Snapshot) -> Result<bool> {
        let Reading { rule, resolver, window, cursors, shards, caught_up } = &mut self.reading;
        let own: Vec<usize> = (0..SHARDS).filter(|shard| *shards >> shard & 1 == 1).collect();
        let read =
            self.journal.read(own.iter().map(|&shard| (shard, cursors[shard])), ENTRIES).await.map_err(intake_error)?;
        let (oldest, offsets, mut has_more) =
            (time::now() - self.span, self.adopted.as_ref().map(|(_, offsets)| offsets), false);
        for (shard, entries) in own.into_iter().zip(read) {
            for entry in &entries {
                let events =
                    entry.events().inspect_err(|e| self.log.error("entry_skipped", json!({"error": e.to_string()})));
                for event in events.iter().flatten().filter(|event| event.time >= oldest) {
                    // With no generation to say what an action weighs, the settings still say whether it is a good sign.
                    let by_sign = |(own_rule, own): &mut (Rule, Resolver)| {
                        let action = own.action(event).filter(|_| snapshot.is_bare)?;
                        let usual = if own_rule.is_positive(Action(action.0 & !1)) {
                            Action::PLAIN
                        } else {
                            rule.actions.find("dislike")?
                        };
                        Some(if action.is_undo() { usual.undone() } else { usual })
                    };
                    let Some(action) = resolver.action(event).or_else(|| by_sign(&mut self.own_rule)) else { continue };
                    let source = self.sources.iter().position(|known| known == event.source).unwrap_or_else(|| {
                        self.sources.push(event.source.to_owned());
                        self.sources.len() - 1
                    });
                    let &Event { user, item, amount, identity, arrived, .. } = event;
                    let tag = Delivery::of(event, source as u32, shard, entry.id);
                    let is_counted = offsets.is_some_and(|offsets| offsets.covers(event.source, &tag));
                    // An event from a clock that is ahead would outlast its window, and its user's erasure.
                    let time = event.time.min(arrived);
                    window.insert(Incoming { user, item, action, time, amount, identity, is_counted, tag });
                }
                cursors[shard] = entry.id;
            }
            has_more |= entries.len() == ENTRIES;
            *caught_up |= u64::from(entries.len() < ENTRIES) << shard;
        }
        Ok(has_more)
    }
}
