//! Filling a list with eligible items: from stored lists while they last, and then from the ranker.

use foldhash::HashSet;
use recoflow_ranking::{Ask, Person, Pick, Source};

use crate::Snapshot;
use crate::listing::{Listing, Origin};

/// A list in the making.
pub struct Gathering<'a> {
    pub items: Listing,
    snapshot: &'a Snapshot,
    category: Option<&'a str>,
    skip: HashSet<&'a str>,
    /// So many are needed now.
    need: usize,
    /// So many are taken if they come at no further cost. Whoever uses those must check them again.
    room: usize,
    is_feed: bool,
    now: i64,
}

impl<'a> Gathering<'a> {
    pub fn new(snapshot: &'a Snapshot, category: Option<&'a str>, need: usize, now: i64) -> Gathering<'a> {
        Gathering {
            items: Listing::default(),
            snapshot,
            category,
            skip: HashSet::default(),
            need,
            room: need,
            is_feed: false,
            now,
        }
    }

    /// The room is rounded up to whole pages, since a queue with less than a page left is gathered again.
    pub fn for_queue(self, shown: HashSet<&'a str>, room: usize) -> Gathering<'a> {
        Gathering { skip: shown, room: room.next_multiple_of(self.need), is_feed: true, ..self }
    }

    pub fn is_short(&self) -> bool {
        self.items.len() < self.need
    }

    pub fn skip(&mut self, ids: impl Iterator<Item = &'a str>) {
        self.skip.extend(ids);
    }

    pub fn skip_seen_by(&mut self, person: &Person) {
        let ranker = &self.snapshot.ranker;
        self.skip(person.barred(self.now).map(|item| ranker.id(item)));
    }

    /// Adds those that are eligible, of items that differ from each other.
    pub fn offer<'b>(&mut self, items: impl IntoIterator<Item = (&'b str, Origin)>) {
        let earlier = self.items.clone();
        let earlier = HashSet::from_iter(earlier.ids());
        for (id, origin) in items {
            if self.items.len() == self.room {
                break;
            }
            let is_checked_later = !self.is_short() && self.category.is_none();
            let is_new = !self.skip.contains(id) && !earlier.contains(id);
            if is_new && (is_checked_later || self.snapshot.offers(id, self.category, self.now)) {
                self.items.push(id, origin);
            }
        }
    }

    /// Fills up with what the ranker picks, if more is needed.
    pub fn rank(&mut self, pick: impl FnOnce(Ask<'_>) -> Vec<Pick>) {
        if self.is_short() {
            let Snapshot { ranker, hidden_numbers, .. } = self.snapshot;
            let listed = Vec::from_iter(self.items.ids().filter_map(|id| ranker.find(id)));
            let skip = Vec::from_iter(
                self.skip.iter().filter_map(|id| ranker.find(id)).chain(listed.iter().chain(hidden_numbers).copied()),
            );
            // A list keeps to its cap on each category, and a feed goes on until nothing is left.
            let beside = if self.is_feed { &[][..] } else { &listed };
            let ask = Ask {
                category: self.category,
                skip: &skip,
                beside,
                ..Ask::new(self.room - self.items.len(), self.now)
            };
            pick(ask).iter().for_each(|pick| self.items.push(ranker.id(pick.item), pick.source.into()));
        }
    }

    /// Fills up from the hot list, for someone who has seen nothing.
    pub fn fill_from_hot(&mut self) {
        let snapshot = self.snapshot;
        // The list that is kept ready is only the head of all hot items, and a category has an order of its own.
        if snapshot.is_bare || self.category.is_none() {
            self.offer(snapshot.hot(self.now).iter());
        }
        self.rank(|ask| snapshot.ranker.recommend(&Person::default(), &Ask { sources: Some(&[Source::Hot]), ..ask }));
    }
}
