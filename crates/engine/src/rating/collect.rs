//! The dataflow: every thread parses blocks of the log, and sends each event to the thread that owns its user.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use recoflow_als::{Peers, Shards};
use recoflow_data::log::{Account, Action, Event, Events, LogReader, NO_TIME};
use recoflow_data::time::DAY;
use recoflow_data::{Interner, Key, KeyBytes, SHARDS, Spelled};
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

/// An event with ids of type `Id`: keys while it travels, and numbers once it has arrived.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Record<Id = u32> {
    pub user: Id,
    pub item: Id,
    /// The time above, the action in the lowest byte.
    pub stamp: i64,
    pub amount: f32,
}

impl<Id: Pod> Record<Id> {
    #[inline(always)]
    pub fn time(&self) -> i64 {
        self.stamp >> 8
    }

    #[inline(always)]
    pub fn action(&self) -> Action {
        Action(self.stamp as u8)
    }
}

/// The events of one block that go to one thread.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Packet {
    #[serde(with = "raw")]
    records: Vec<Record<Key>>,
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

/// A [`Record`] while it waits, without the amount that few logs have.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Waiting {
    pub user: u32,
    pub item: u32,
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
    let expected = block.events.len() / threads * 9 / 8 + 8;
    let empty = |to| (to, Packet { records: Vec::with_capacity(expected), ..Packet::default() });
    let mut packets: Vec<(usize, Packet)> = (0..threads).map(empty).collect();
    // In a pass of its own, so that no store below waits for a hash to learn its address.
    let owner = |event: &Event| owners[partition_of(Spelled::new(&block.text, event.user.range()).hash())];
    let addressees: Vec<u32> = block.events.iter().map(owner).collect();
    for (event, &to) in block.events.iter().zip(&addressees) {
        let (_, Packet { records, long_ids, .. }) = &mut packets[to as usize];
        let user = long_ids.key(Spelled::new(&block.text, event.user.range()));
        let item = long_ids.key(Spelled::new(&block.text, event.item.range()));
        records.push(Record { user, item, stamp: event.time << 8 | i64::from(event.action.0), amount: event.amount });
    }
    block.ids.iter().zip(&addressees).for_each(|(&id, &to)| packets[to as usize].1.event_ids.push(id));
    packets.retain(|(_, packet)| !packet.records.is_empty());
    packets
}

struct Collector {
    users: Interner,
    items: Interner,
    partitions: Vec<Partition>,
    spool: Spool,
    /// For each day, the number of events and the last one's time above [`NO_TIME`].
    days: Vec<[u64; 2]>,
    scratch: [Vec<u32>; 3],
    failure: Option<io::Error>,
}

impl Collector {
    fn new(spool: Spool) -> Collector {
        Collector {
            users: Interner::default(),
            items: Interner::default(),
            partitions: (0..PARTITIONS).map(|_| Partition::default()).collect(),
            spool,
            days: Vec::new(),
            scratch: Default::default(),
            failure: None,
        }
    }

    fn take(&mut self, packet: &Packet) {
        if self.failure.is_none() {
            self.failure = self.store(packet).err();
        }
    }

    fn store(&mut self, packet: &Packet) -> io::Result<()> {
        let [users, items, places] = &mut self.scratch;
        self.users.number_all(packet.records.iter().map(|record| record.user), &packet.long_ids, users);
        self.items.number_all(packet.records.iter().map(|record| record.item), &packet.long_ids, items);
        places.clear();
        places.extend(packet.records.iter().map(|record| partition_of(packet.long_ids.hash(record.user)) as u32));
        for (i, (record, &place)) in packet.records.iter().zip(&*places).enumerate() {
            let Partition { records, amounts, event_ids } = &mut self.partitions[place as usize];
            if let Some(&id) = packet.event_ids.get(i) {
                event_ids.push_at(records.len(), id, 0, &mut self.spool)?;
            }
            if record.amount != 1.0 {
                amounts.push_at(records.len(), record.amount, 1.0, &mut self.spool)?;
            }
            records.push(Waiting { user: users[i], item: items[i], stamp: record.stamp }, &mut self.spool)?;
        }
        self.count_days(&packet.records);
        Ok(())
    }

    fn count_days(&mut self, records: &[Record<Key>]) {
        self.days.resize(DAYS as usize, [0; 2]);
        let mut count = |time: i64, events: usize| {
            if time != NO_TIME {
                let [count, last] = &mut self.days[(time / DAY).clamp(0, DAYS - 1) as usize];
                (*count, *last) = (*count + events as u64, (*last).max((time - NO_TIME) as u64));
            }
        };
        // Most logs are in order of time, so most packets lie within one day.
        let (first, last) = records
            .iter()
            .fold((i64::MAX, i64::MIN), |(first, last), record| (first.min(record.time()), last.max(record.time())));
        if first / DAY == last / DAY {
            count(last, records.len())
        } else {
            records.iter().for_each(|record| count(record.time(), 1))
        }
    }

    fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |cause| Err(self.spool.error(cause)))
    }

    fn finish(mut self, account: Account) -> Result<Collected> {
        self.failure = self.failure.or_else(|| self.spool.flush().err());
        self.check()?;
        let days = (0..).zip(self.days).filter(|(_, [count, _])| *count > 0);
        Ok(Collected {
            held: Held {
                users: self.users.into_ids(),
                items: self.items.into_ids(),
                events: Waits::Spooled(self.partitions, self.spool),
            },
            timeline: Timeline(days.map(|(day, [count, last])| (day, (count, last as i64 + NO_TIME))).collect()),
            account,
        })
    }
}
