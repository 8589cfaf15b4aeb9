//! What is kept of one user's feed, in three kinds of record.
//!
//! The small [`Head`] is all that most requests read and write. Every so often its pages are sealed into a chunk of
//! history, and entered in the [`Ledger`], which is only read to refill a queue or to look back.

use foldhash::HashSet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::experiments::Trial;
use crate::listing::Listing;
use crate::settings::length;
use crate::{Error, Result, Settings};

const FORMAT: u8 = 1;

const MAX_QUEUES: usize = 8;
const MAX_RETRIES: usize = 64;
/// A head that holds this many pages, or bytes of them, is sealed.
const CHUNK: (usize, usize) = (16, 4096);
/// Only very long ids get here before `max_shown`.
const SHOWN_BYTES_EACH: usize = 128;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Head {
    /// The time of the newest page of any channel.
    latest: i64,
    /// The one that was used last comes last.
    queues: Vec<Queue>,
    /// Those that are not yet sealed, oldest first.
    pub pages: Vec<Page>,
    pub has_ledger: bool,
    /// Hashes of idempotency keys, and the times of their pages.
    retries: Vec<(u64, i64)>,
    pub trial: Option<Trial>,
}

/// What waits to be shown in a channel. None of it has been shown in any.
#[derive(Debug, Serialize, Deserialize)]
pub struct Queue {
    pub channel: u32,
    /// Stands for all that the queue was made from. When that changes, the queue gives way.
    pub basis: u64,
    /// The time of the channel's newest page, or 0.
    pub latest: i64,
    pub items: Listing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub time: i64,
    pub channel: u32,
    /// The fingerprint of the experiment that it was shown under, or 0.
    pub experiment: u64,
    pub items: Listing,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The times and channels of each chunk's pages, oldest first. A chunk is named by its first time.
    chunks: Vec<Vec<(i64, u32)>>,
    shown: Vec<(i64, Listing)>,
}

/// What sealing changes in the history.
pub struct Sealed {
    pub chunk: i64,
    pub pages: Vec<Page>,
    pub dropped: Vec<i64>,
}

pub fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1024);
    bytes.push(FORMAT);
    postcard::to_extend(record, bytes).map_err(|e| Error::Failed(format!("cannot encode a user's feed: {e}")))
}

/// An absent record is an empty one.
pub fn decode<T: DeserializeOwned + Default>(bytes: Option<&[u8]>) -> Result<T> {
    match bytes {
        None => Ok(T::default()),
        Some([FORMAT, rest @ ..]) => postcard::from_bytes(rest).map_err(|e| Error::unreadable("a user's feed", e)),
        Some(_) => Err(Error::unreadable("a user's feed", "its format differs")),
    }
}

impl Head {
    pub fn remove_queue(&mut self, channel: u32) -> Option<Queue> {
        self.queues.iter().position(|queue| queue.channel == channel).map(|at| self.queues.remove(at))
    }

    pub fn page_of_retry(&self, key: u64) -> Option<i64> {
        self.retries.iter().find(|(known, _)| *known == key).map(|(_, time)| *time)
    }

    /// Records items as a new page of the channel whose `queue` they came off.
    pub fn show(&mut self, items: Listing, mut queue: Queue, experiment: u64, retry: Option<u64>, now: i64) -> Page {
        self.latest = now.max(self.latest + 1);
        let page = Page { time: self.latest, channel: queue.channel, experiment, items };
        if !self.queues.is_empty() {
            let shown: HashSet<&str> = page.items.ids().collect();
            for other in &mut self.queues {
                other.items = other.items.iter().filter(|(id, _)| !shown.contains(id)).collect();
            }
        }
        queue.latest = page.time;
        push_capped(&mut self.queues, queue, MAX_QUEUES);
        retry.into_iter().for_each(|key| push_capped(&mut self.retries, (key, page.time), MAX_RETRIES));
        self.pages.push(page.clone());
        page
    }

    pub fn should_seal(&self, settings: &Settings, now: i64) -> bool {
        let bytes = self.pages.iter().map(|page| page.items.bytes()).sum::<usize>();
        let is_old = self.pages.first().is_some_and(|page| page.time <= now - length(settings.keep_pages));
        is_old || self.pages.len() >= CHUNK.0.min(settings.max_pages) || bytes >= CHUNK.1
    }

    /// Moves the pages out of the head, and trims the ledger to its caps.
    pub fn seal(&mut self, ledger: &mut Ledger, settings: &Settings, now: i64) -> Sealed {
        let mut pages = std::mem::take(&mut self.pages);
        self.has_ledger = true;
        ledger.shown.extend(pages.iter().map(|page| (page.time, page.items.clone())));
        let (mut items, mut bytes) = (0, 0);
        let is_spare = |(time, listing): &(i64, Listing)| {
            let is_full = items >= settings.max_shown || bytes >= settings.max_shown * SHOWN_BYTES_EACH;
            (items, bytes) = (items + listing.len(), bytes + listing.bytes());
            is_full || *time <= now - length(settings.repeat_after)
        };
        let spare = ledger.shown.iter().rposition(is_spare).map_or(0, |last| last + 1);
        ledger.shown.drain(..spare);

        let (since, mut kept) = (now - length(settings.keep_pages), 0);
        pages.retain(|page| page.time > since);
        ledger.chunks.push(pages.iter().map(|page| (page.time, page.channel)).collect());
        let is_spare = |chunk: &Vec<(i64, u32)>| {
            let is_full = kept >= settings.max_pages;
            kept += chunk.len();
            is_full || chunk.last().is_none_or(|(time, _)| *time <= since)
        };
        let spare = ledger.chunks.iter().rposition(is_spare).map_or(0, |last| last + 1);
        let dropped = ledger.chunks.drain(..spare).filter_map(|chunk| Some(chunk.first()?.0)).collect();
        Sealed { chunk: pages.first().map_or(now, |page| page.time), pages, dropped }
    }

    /// Everything that was shown after `since`, in any channel.
    pub fn shown<'a>(&'a self, ledger: &'a Ledger, since: i64) -> HashSet<&'a str> {
        let sealed = ledger.shown.iter().map(|(time, items)| (*time, items));
        let recent = sealed.chain(self.pages.iter().map(|page| (page.time, &page.items))).filter(|page| page.0 > since);
        let mut shown = HashSet::default();
        shown.reserve(recent.clone().map(|(_, items)| items.len()).sum());
        shown.extend(recent.flat_map(|(_, items)| items.ids()));
        shown
    }

    /// The time of a channel's newest page up to `until`, and the chunk that holds it, if the head does not.
    pub fn find(&self, ledger: &Ledger, channel: u32, until: i64) -> Option<(i64, Option<i64>)> {
        let fits = |time: i64, its: u32| its == channel && time <= until;
        let open = self.pages.iter().rfind(|page| fits(page.time, page.channel)).map(|page| (page.time, None));
        let in_chunk = |chunk: &Vec<(i64, u32)>| {
            chunk.iter().rfind(|(time, its)| fits(*time, *its)).map(|(time, _)| (*time, Some(chunk[0].0)))
        };
        open.or_else(|| ledger.chunks.iter().rev().find_map(in_chunk))
    }
}

impl Ledger {
    pub fn chunks(&self) -> impl Iterator<Item = i64> {
        self.chunks.iter().filter_map(|chunk| Some(chunk.first()?.0))
    }
}

pub fn push_capped<T>(list: &mut Vec<T>, new: T, cap: usize) {
    list.drain(..(list.len() + 1).saturating_sub(cap));
    list.push(new);
}

#[cfg(test)]
mod tests {
    use recoflow_data::time::DAY;

    use super::*;
    use crate::listing::Origin;

    /// Shows page `n`, of two items, at each of the times, and returns the chunks that are left.
    fn browse(settings: &Settings, times: impl Iterator<Item = i64>) -> (Head, Ledger, HashSet<i64>) {
        let (mut head, mut ledger, mut chunks) = (Head::default(), Ledger::default(), HashSet::default());
        for (n, now) in times.enumerate() {
            let ids = [format!("{n}a"), format!("{n}b")];
            let queue = Queue { channel: n as u32 % 20, basis: 0, latest: 0, items: Listing::default() };
            head.show(ids.iter().map(|id| (&**id, Origin::PUBLISHED)).collect(), queue, 0, Some(n as u64), now);
            if head.should_seal(settings, now) {
                let sealed = head.seal(&mut ledger, settings, now);
                chunks.insert(sealed.chunk);
                sealed.dropped.iter().for_each(|chunk| assert!(chunks.remove(chunk)));
            }
        }
        (head, ledger, chunks)
    }

    #[test]
    fn state_levels_off_at_its_caps() {
        let settings = Settings { max_shown: 100, max_pages: 160, ..Settings::default() };
        let size = |pages| {
            let (head, ledger, chunks) = browse(&settings, (0..pages).map(|_| 1000 * DAY));
            let shown = head.shown(&ledger, 0);
            assert!(shown.len() == 100 && shown.contains(&*format!("{}a", pages - 50)));
            assert_eq!((chunks.len(), &chunks), (10, &ledger.chunks().collect()));
            encode(&head).unwrap().len() + encode(&ledger).unwrap().len()
        };
        assert_eq!(size(1600), size(8000));
    }

    #[test]
    fn old_pages_and_shown_items_age_out() {
        let (head, ledger, _) = browse(&Settings::default(), (1..=320).map(|day| day * DAY));
        assert_eq!(head.shown(&ledger, 0).len(), 2 * 7);
        assert_eq!(head.find(&ledger, 0, 300 * DAY), Some((281 * DAY, Some(273 * DAY))));
        assert_eq!(head.find(&ledger, 0, 220 * DAY), None);
    }
}
