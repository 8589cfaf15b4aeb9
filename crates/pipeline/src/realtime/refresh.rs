//! Some users' lists, made again from their stored histories and their latest events.

use std::time::Duration;

use rayon::prelude::*;
use recoflow_data::log::{Action, RatingSettings};
use recoflow_data::time;
use recoflow_feed::{Snapshot, profile};
use recoflow_publisher::{Op, Reply, Shelf, Subject};
use recoflow_ranking::{Ask, Fresh, Person, Pick, Recent, Source};

use super::Merge;
use crate::upkeep::publish::store_error;
use crate::{Context, Result};

/// The most events of one user that count, the latest. Only a robot has more.
const MOST_EVENTS: usize = 5000;

/// Neighbours that a fixed merge puts into a list.
const NEIGHBOURS: usize = 5;

/// Users who are ranked together.
const GROUP: usize = 24;

pub(super) struct Refresh<'a> {
    pub context: &'a Context,
    pub shelf: &'a Shelf,
    pub snapshot: &'a Snapshot,
    /// How long an event stays in the window.
    pub span: i64,
}

struct Active<'a> {
    user: &'a str,
    recent: Vec<Recent<'a>>,
    history: Vec<u8>,
    profile: Option<Vec<u8>>,
    /// For a fixed merge: their published list and its sources, the hot list, and the neighbours of their latest item.
    published: [Option<Vec<u8>>; 4],
}

fn is_robot(recent: &[Recent<'_>], settings: &RatingSettings) -> bool {
    let is_burst = |(most, period): (u32, i64)| {
        recent.windows(most as usize + 1).any(|burst| burst[most as usize].time - burst[0].time < period)
    };
    settings.robot_events.zip(settings.robot_period.0).is_some_and(is_burst)
}

impl Refresh<'_> {
    /// A generation of bare lists has nothing to rank with.
    fn merges(&self) -> bool {
        self.context.settings.realtime.merge != Merge::Ranked
            || (self.snapshot.is_bare && self.snapshot.summary.is_some())
    }

    /// The writes that bring the users' lists up to date with these events.
    pub async fn lists(&self, users: Vec<(&str, Vec<Recent<'_>>)>) -> Result<Vec<Op>> {
        let (shelf, generation, merges) = (self.shelf, &self.snapshot.generation, self.merges());
        let mut reads =
            Vec::from_iter(users.iter().map(|(user, _)| Op::GetField(shelf.erased_key(), Shelf::erased_field(user))));
        for (user, recent) in &users {
            reads.extend([shelf.list_key(generation, Subject::History, user), profile::key(shelf, user)].map(Op::Get));
            if merges {
                let [list, sources] =
                    [Subject::User, Subject::Sources].map(|subject| shelf.list_key(generation, subject, user));
                let similar = shelf.list_key(generation, Subject::Similar, self.touched(recent).unwrap_or_default());
                reads.extend([list, sources, shelf.hot_key(generation), similar].map(Op::Get));
            }
        }
        let mut erasures: Vec<Reply> = shelf.run(reads).await.map_err(store_error)?;
        let mut stored = erasures.split_off(users.len()).into_iter().map(Reply::bytes);
        let mut next = || stored.next().flatten();

        let (mut active, mut writes) = (Vec::with_capacity(users.len()), Vec::new());
        for ((user, mut recent), erased) in users.into_iter().zip(erasures) {
            let (history, profile, published) =
                (next().unwrap_or_default(), next(), std::array::from_fn(|_| merges.then(&mut next).flatten()));
            let erased = erased.text().map(|at| at.parse().unwrap_or(i64::MAX));
            recent.retain(|event| erased.is_none_or(|at| event.time > at));
            recent.drain(..recent.len().saturating_sub(MOST_EVENTS));
            if recent.is_empty() || is_robot(&recent, &self.snapshot.ranker.reckoner().rule.settings) {
                writes.extend(
                    [Subject::Live, Subject::Fresh]
                        .map(|subject| Op::Delete(shelf.list_key(generation, subject, user))),
                );
            } else {
                active.push(Active { user, recent, history, profile, published });
            }
        }
        writes.par_extend(active.par_chunks(GROUP).flat_map_iter(|group| self.group(group)));
        Ok(writes)
    }

    /// The item of the latest event that speaks for one.
    fn touched<'e>(&self, recent: &[Recent<'e>]) -> Option<&'e str> {
        let rule = &self.snapshot.ranker.reckoner().rule;
        recent.iter().rfind(|event| rule.is_positive(Action(event.action))).map(|event| event.item)
    }

    fn group(&self, group: &[Active<'_>]) -> Vec<Op> {
        let (Snapshot { ranker, hidden_numbers, .. }, now) = (self.snapshot, time::now());
        let person = |active: &Active<'_>| {
            let profile = active.profile.as_deref().and_then(|bytes| profile::decode(bytes).ok());
            let with = |history| ranker.person_after(history, &active.recent, profile.as_ref());
            // A history that cannot be read leaves them their latest events, and holds up nobody else.
            with(&active.history).or_else(|_| with(&[])).unwrap_or_default()
        };
        let (people, ask) = (
            Vec::from_iter(group.iter().map(person)),
            Ask { skip: hidden_numbers, ..Ask::new(self.context.settings.lists.top, now) },
        );
        if self.merges() {
            return group.iter().zip(&people).flat_map(|(active, person)| self.merged(active, person, &ask)).collect();
        }
        let lists = ranker.recommend_all((&people, &ranker.fold_in(&people)), &ask);
        let each = |(active, list): (&Active<'_>, Vec<Pick>)| {
            self.writes(active, list.iter().map(|pick| (ranker.id(pick.item), pick.source)), now)
        };
        group.iter().zip(lists).flat_map(each).collect()
    }

    /// The published list, less what they have seen since, with the neighbours of their latest item at one end.
    fn merged(&self, active: &Active<'_>, person: &Person, ask: &Ask<'_>) -> [Op; 2] {
        let (Snapshot { ranker, is_bare, .. }, [own, letters, hot, similar]) = (self.snapshot, &active.published);
        let ids = |json: Option<&Vec<u8>>| {
            json.and_then(|json| serde_json::from_slice::<Vec<String>>(json).ok()).unwrap_or_default()
        };
        let (published, similar) = (ids(own.as_ref().or(hot.as_ref())), ids(similar.as_ref()));
        let seen = active.recent.iter().map(|event| event.item).filter(|item| *is_bare || ranker.find(item).is_none());
        let seen: foldhash::HashSet<&str> = person.barred(ask.now).map(|item| ranker.id(item)).chain(seen).collect();
        let is_eligible = |(id, _): &(&str, Source)| !seen.contains(id) && self.snapshot.offers(id, None, ask.now);

        let near: Vec<(&str, Source)> = match person.touched().filter(|_| !is_bare) {
            Some(item) => ranker
                .similar_for(person, item, &Ask { count: NEIGHBOURS, ..*ask })
                .iter()
                .map(|pick| (ranker.id(pick.item), pick.source))
                .collect(),
            None if !is_bare => Vec::new(),
            None => similar.iter().map(|id| (&**id, Source::Similar)).filter(is_eligible).take(NEIGHBOURS).collect(),
        };
        let source = |at: usize| {
            letters.as_ref().and_then(|letters| Source::from_letter(*letters.get(at)?)).unwrap_or(if own.is_some() {
                Source::Als
            } else {
                Source::Hot
            })
        };
        let list: Vec<(&str, Source)> =
            published.iter().enumerate().map(|(at, id)| (&**id, source(at))).filter(is_eligible).collect();
        let (merge, replaced) = (self.context.settings.realtime.merge, near.len().min(list.len()));
        let kept = match merge {
            Merge::Head => &list[replaced..],
            Merge::Tail => &list[..list.len() - replaced],
            Merge::Ranked => &list[..],
        };
        let kept: Vec<(&str, Source)> =
            kept.iter().filter(|(id, _)| near.iter().all(|(other, _)| other != id)).copied().collect();
        self.writes(
            active,
            if merge == Merge::Tail { [kept, near] } else { [near, kept] }.concat().into_iter(),
            ask.now,
        )
    }

    fn writes<'i>(&self, active: &Active<'_>, list: impl Iterator<Item = (&'i str, Source)>, now: i64) -> [Op; 2] {
        let ((items, sources), recent): ((Vec<&str>, Vec<Source>), _) =
            (list.unzip(), Recent::to_bytes(&active.recent));
        let fresh = Fresh::bytes_of(xxhash_rust::xxh3::xxh3_64(&recent) as i64, &items, &sources, &recent);
        // The keys go when their latest event does, even if nobody is following by then.
        let left = Duration::from_millis(
            active.recent.last().map_or(0, |event| event.time + self.span - now).max(0) as u64 + 1000,
        );
        let key = |subject| self.shelf.list_key(&self.snapshot.generation, subject, active.user);
        let json = serde_json::to_vec(&items).unwrap_or_default();
        [Op::set_for(key(Subject::Fresh), fresh, left), Op::set_for(key(Subject::Live), json, left)]
    }
}
