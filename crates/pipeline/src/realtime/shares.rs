//! Which of the journal's shards this process follows. Copies share them out evenly, through leases.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use recoflow_data::{Progress, lock, time};
use recoflow_feed::Log;
use recoflow_intake::SHARDS;
use recoflow_publisher::{Lease, Op, Patience, Result, Shelf, wait};
use serde_json::json;

/// A process that dies leaves its users' lists as they are for this long.
const TERM: Duration = Duration::from_secs(3);
const RENEW_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Shares {
    shelf: Shelf,
    /// This process, among the copies.
    pub name: String,
    leases: Vec<Lease>,
    /// One bit for each shard, and when they were asked for.
    held: Mutex<(u64, Instant)>,
}

impl Shares {
    pub fn new(shelf: &Shelf) -> Shares {
        let shelf = shelf.with_patience(Patience::PROMPT);
        let leases = (0..SHARDS).map(|shard| Lease::new(&shelf, &format!("follow.{shard}"), TERM)).collect();
        Shares { shelf, name: format!("{:016x}", fastrand::u64(..)), leases, held: Mutex::new((0, Instant::now())) }
    }

    /// The shards that were this process's when it last heard, which they may still be after the store was down.
    pub fn claimed(&self) -> u64 {
        lock(&self.held).0
    }

    /// Those that nobody else can have now.
    pub fn certain(&self) -> u64 {
        let (shards, asked) = *lock(&self.held);
        if asked.elapsed() < TERM { shards } else { 0 }
    }

    /// Renews, takes and gives up leases until `progress` is cancelled, and then gives up all.
    pub fn keep(&self, progress: &Progress, log: &Log) {
        while !progress.is_cancelled() {
            let before = self.claimed();
            // The watcher tells of a store that is down.
            if wait(self.balance()).is_ok() && self.claimed() != before {
                log.info("following", json!({"shards": self.claimed().count_ones(), "of": SHARDS}));
            }
            std::thread::sleep(RENEW_EVERY);
        }
        lock(&self.held).0 = 0;
        let leave = self.shelf.one(Op::DeleteField(self.shelf.key("followers"), self.name.clone()));
        let _ = wait(futures_util::future::join(try_join_all(self.leases.iter().map(Lease::release)), leave));
    }

    async fn balance(&self) -> Result<()> {
        let (key, asked, now) = (self.shelf.key("followers"), Instant::now(), time::now());
        let announce = Op::SetField(key.clone(), self.name.clone(), now.to_string().into());
        let [.., copies] = self.shelf.each([announce, Op::Expire(key.clone(), TERM), Op::Fields(key.clone())]).await?;
        let is_alive = |(_, heard): &(String, Vec<u8>)| {
            str::from_utf8(heard)
                .ok()
                .and_then(|heard| heard.parse::<i64>().ok())
                .is_some_and(|heard| now - heard < TERM.as_millis() as i64)
        };
        let (alive, dead): (Vec<_>, Vec<_>) = copies.fields().into_iter().partition(is_alive);
        self.shelf.run(dead.into_iter().map(|(name, _)| Op::DeleteField(key.clone(), name)).collect()).await?;

        let (share, before) = (SHARDS.div_ceil(alive.len().max(1)), self.claimed());
        let (own, others): (Vec<usize>, Vec<usize>) = (0..SHARDS).partition(|shard| before >> shard & 1 == 1);
        let (kept, surplus) = own.split_at(own.len().min(share));
        lock(&self.held).0 = bits(kept.iter().copied());
        try_join_all(surplus.iter().map(|&shard| self.leases[shard].release())).await?;
        // Which are free is found out by asking, and what is beyond the share goes straight back.
        let wanted = [kept, if kept.len() < share { &others } else { &[] }].concat();
        let granted = try_join_all(wanted.iter().map(|&shard| self.leases[shard].acquire())).await?;
        let granted: Vec<usize> =
            wanted.into_iter().zip(granted).filter(|(_, is_held)| *is_held).map(|(shard, _)| shard).collect();
        let (held, spare) = granted.split_at(granted.len().min(share));
        *lock(&self.held) = (bits(held.iter().copied()), asked);
        try_join_all(spare.iter().map(|&shard| self.leases[shard].release())).await.map(drop)
    }
}

fn bits(shards: impl Iterator<Item = usize>) -> u64 {
    shards.map(|shard| 1 << shard).sum()
}
