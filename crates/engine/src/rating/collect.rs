//! The dataflow: every thread parses blocks of the log, and sends each event to the thread that owns its user.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use recoflow_als::{Peers, Shards};
use recoflow_data::log::{Account, Events, LogReader, NO_TIME};
use recoflow_data::time::DAY;
use recoflow_data::{Coder, Key, KeyBytes, Keys, SHARDS};
use serde::{Deserialize, Serialize};

use super::Timeline;
use super::held::{Held, Waits};
use super::spool::{List, Spool};
use crate::route::{Route, work_while};
use crate::{Result, Team};

/// Users fall into this many partitions, within their shards. One partition's events sort in a core's own cache.
pub(super) const PARTITIONS: usize = 1024;

/// How many blocks a thread may read before the slowest has taken in its earlier ones.
const LEAD: u64 = 8;

/// The days from 1970 that have a counter each. Earlier and later times share the first and the last.
const DAYS: i64 = 1 << 16;

#[inline(always)]
pub(super) fn partition_of(hash: u64) -> usize {
    (hash >> (64 - PARTITIONS.ilog2())) as usize
}

/// The events of one block that go to one thread.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Packet {
    #[serde(with = "raw")]
    users: Vec<Key>,
    #[serde(with = "raw")]
    items: Vec<Key>,
    #[serde(with = "raw")]
    stamps: Vec<i64>,
    /// These two are empty if no event of the block has an amount other than one, or an id.
    #[serde(with = "raw")]
    amounts: Vec<f32>,
    #[serde(with = "raw")]
    event_ids: Vec<u64>,
    long_ids: KeyBytes,
}

/// Between processes, plain data goes as one block of bytes.
mod raw {
    pub fn serialize<T: bytemuck::Pod, S: serde::Serializer>(values: &[T], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_bytes(bytemuck::cast_slice(values))
    }

    pub fn deserialize<'de, T: bytemuck::Pod, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<T>, D::Error> {
        serde_bytes::deserialize(from).map(|bytes: std::borrow::Cow<'de, [u8]>| bytemuck::pod_collect_to_vec(&bytes))
    }
}

/// An event while it waits, without the amount and the id that few logs have.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Waiting {
    pub user: u32,
    pub item: u32,
    /// The time above, the action in the lowest byte.
    pub stamp: i64,
}

#[derive(Default)]
pub(super) struct Partition {
    pub records: List<Waiting>,
    /// These two end after the last record that has an amount other than one, or an id.
    pub amounts: List<f32>,
    pub event_ids: List<u64>,
}

/// What one thread owns when the dataflow has ended.
pub(super) struct Collected {
    pub held: Held,
    pub timeline: Timeline,
    pub account: Account,
}

pub(super) fn run(team: &Team, reader: &LogReader, scratch: &Path, memory: usize) -> Result<Vec<Collected>> {
    let (threads, progress) = (team.dataflow_threads(), &*team.progress);
    let mut owners = [0; PARTITIONS];
    for process in 0..team.count() {
        let shards = Shards::assigned(SHARDS, process, team.count());
        let partitions = &mut owners[shards.start * (PARTITIONS / SHARDS)..shards.end * (PARTITIONS / SHARDS)];
        let count = partitions.len();
        partitions
            .iter_mut()
            .enumerate()
            .for_each(|(i, owner)| *owner = (process * threads + i * threads / count) as u32);
    }

    team.dataflow(|worker| {
        let collector = Rc::new(RefCell::new(Collector::new(Spool::new(scratch, memory / threads))));
        let receiver = Rc::clone(&collector);
        let mut route = Route::new(worker, move |_, packet: Packet| receiver.borrow_mut().take(&packet));
        let (mut account, mut next_block) = (Account::default(), reader.thread(progress));
        while let Some(events) = next_block(&mut account)? {
            route.send(address(&events, &owners, worker.peers()));
            work_while(worker, progress, || route.leads_by(LEAD))?;
            collector.borrow_mut().check()?;
        }
        route.finish(worker, progress)?;
        collector.replace(Collector::new(Spool::new(scratch, 0))).finish(account)
    })
}

/// Sorts a block's events into a packet for each thread that owns some of their users.
#[inline(never)]
fn address(block: &Events, owners: &[u32; PARTITIONS], threads: usize) -> Vec<(usize, Packet)> {
    let (users, items) = (Keys::new(&block.text, &block.users), Keys::new(&block.text, &block.items));
    let mut rows_for =
        Vec::from_iter((0..threads).map(|_| Vec::with_capacity(block.users.len() / threads * 9 / 8 + 8)));
    users.hashes.iter().enumerate().for_each(|(row, &hash)| rows_for[owners[partition_of(hash)] as usize].push(row));

    let has_amounts = block.amounts.iter().fold(false, |any, &amount| any | (amount != 1.0));
    let packet = |rows: &[usize]| {
        let mut long_ids = KeyBytes::default();
        let (users, items) = (users.select(rows, &mut long_ids), items.select(rows, &mut long_ids));
        let rows = || rows.iter().copied();
        Packet {
            users,
            items,
            stamps: rows().map(|row| block.times[row] << 8 | i64::from(block.actions[row].0)).collect(),
            amounts: if has_amounts { rows().map(|row| block.amounts[row]).collect() } else { Vec::new() },
            event_ids: if block.ids.is_empty() { Vec::new() } else { rows().map(|row| block.ids[row]).collect() },
            long_ids,
        }
    };
    rows_for.iter().enumerate().filter(|(_, rows)| !rows.is_empty()).map(|(to, rows)| (to, packet(rows))).collect()
}

struct Collector {
    users: Coder,
    items: Coder,
    partitions: Vec<Partition>,
    spool: Spool,
    /// For each day, the number of events and the last one's time above [`NO_TIME`].
    days: Vec<[u64; 2]>,
    failure: Option<io::Error>,
}

impl Collector {
    fn new(spool: Spool) -> Collector {
        Collector {
            users: Coder::default(),
            items: Coder::default(),
            partitions: (0..PARTITIONS).map(|_| Partition::default()).collect(),
            spool,
            days: Vec::new(),
            failure: None,
        }
    }

    fn take(&mut self, packet: &Packet) {
        if self.failure.is_none() {
            self.failure = self.store(packet).err();
        }
    }

    fn store(&mut self, packet: &Packet) -> io::Result<()> {
        let (bytes, hashes) = (&packet.long_ids, packet.long_ids.hashes(&packet.users));
        let (users, items) = (self.users.code_all(&packet.users, bytes), self.items.code_all(&packet.items, bytes));
        let events = users.iter().zip(&items).zip(&packet.stamps).zip(&hashes);
        let has_extras = !packet.event_ids.is_empty() || !packet.amounts.is_empty();
        let (partitions, spool) = (&mut self.partitions[..PARTITIONS], &mut self.spool);
        for (i, (((&user, &item), &stamp), &hash)) in events.enumerate() {
            let Partition { records, amounts, event_ids } = &mut partitions[partition_of(hash)];
            if has_extras {
                if let Some(&id) = packet.event_ids.get(i) {
                    event_ids.push_at(records.len(), id, 0, spool)?;
                }
                if let Some(&amount) = packet.amounts.get(i).filter(|&&amount| amount != 1.0) {
                    amounts.push_at(records.len(), amount, 1.0, spool)?;
                }
            }
            records.push(Waiting { user, item, stamp }, spool)?;
        }
        self.count_days(&packet.stamps);
        Ok(())
    }

    fn count_days(&mut self, stamps: &[i64]) {
        self.days.resize(DAYS as usize, [0; 2]);
        let mut count = |time: i64, events: usize| {
            if time != NO_TIME {
                let [count, last] = &mut self.days[(time / DAY).clamp(0, DAYS - 1) as usize];
                (*count, *last) = (*count + events as u64, (*last).max((time - NO_TIME) as u64));
            }
        };
        // Most logs are in order of time, so most packets lie within one day.
        let times = stamps.iter().map(|stamp| stamp >> 8);
        let (first, last) =
            times.clone().fold((i64::MAX, i64::MIN), |(first, last), time| (first.min(time), last.max(time)));
        if first / DAY == last / DAY { count(last, stamps.len()) } else { times.for_each(|time| count(time, 1)) }
    }

    fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |cause| Err(self.spool.error(cause)))
    }

    fn finish(mut self, account: Account) -> Result<Collected> {
        self.failure = self.failure.or_else(|| self.spool.flush().err());
        self.check()?;
        let days = (0..).zip(self.days).filter(|(_, [count, _])| *count > 0);
        let ((users, user_codes), (items, item_codes)) = (self.users.finish(), self.items.finish());
        Ok(Collected {
            held: Held { users, items, user_codes, item_codes, events: Waits::Spooled(self.partitions, self.spool) },
            timeline: Timeline(days.map(|(day, [count, last])| (day, (count, last as i64 + NO_TIME))).collect()),
            account,
        })
    }
}
