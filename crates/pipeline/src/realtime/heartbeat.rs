//! Writing this process's live counts of items, its pulse, where every server finds it.

use std::time::{Duration, Instant};

use recoflow_data::time;
use recoflow_feed::pulse_key;
use recoflow_publisher::{Op, Result, Shelf};
use recoflow_ranking::Pulse;

const EVERY: Duration = Duration::from_secs(1);

/// A pulse whose process has not renewed it for this long is removed.
const TERM: Duration = Duration::from_secs(60);

pub(super) struct Heartbeat {
    last: Instant,
    /// Whether the counts differ from those that were last written.
    pub has_changed: bool,
}

impl Heartbeat {
    pub fn new() -> Heartbeat {
        Heartbeat { last: Instant::now(), has_changed: false }
    }

    pub fn is_due(&self) -> bool {
        self.last.elapsed() >= if self.has_changed { EVERY } else { TERM / 4 }
    }

    /// Stores the pulse under this process's `name`, and now and then removes those of processes that are gone.
    pub async fn write(&mut self, shelf: &Shelf, name: &str, pulse: &Pulse) -> Result<()> {
        let (key, oldest) = (pulse_key(shelf), time::now() - TERM.as_millis() as i64);
        let mut ops = vec![Op::SetField(key.clone(), name.into(), pulse.to_bytes()), Op::Expire(key.clone(), TERM)];
        if fastrand::u8(..8) == 0 || !self.has_changed {
            let pulses = shelf.one(Op::Fields(key.clone())).await?.fields();
            let is_stale = |pulse: &[u8]| Pulse::stamp_of(pulse).is_none_or(|stamp| stamp < oldest);
            let stale = pulses.into_iter().filter(|(other, pulse)| other != name && is_stale(pulse));
            ops.extend(stale.map(|(other, _)| Op::DeleteField(key.clone(), other)));
        }
        shelf.run(ops).await?;
        *self = Heartbeat::new();
        Ok(())
    }
}
