//! Events as they arrive, and where they are kept.
//!
//! Every source appends to the [`Journal`], and moves its own position only afterwards. So an event may be there twice
//! but is never lost, and its identity lets readers drop the repeats. The [`Archive`] takes the journal over for good,
//! and [`Offsets`] say which events a batch job has counted.

mod archive;
mod erasure;
mod error;
mod event;
mod history;
mod inlet;
mod journal;
mod marks;
mod mentions;
mod offsets;
mod rejects;
mod sources;
mod writer;

pub use archive::{Archive, Snapshot};
use erasure::Erased;
pub use error::{Error, Result};
pub use event::{Entry, Event, Kind, Origin, Resolver, SHARDS, shard_of};
pub use history::History;
pub use inlet::{Inlet, Place};
pub use journal::{Appends, Cursors, Journal};
pub use mentions::mentions;
pub use offsets::{Delivery, Offsets};
pub use recoflow_publisher::EntryId;
pub use rejects::Reject;
pub use sources::{POSTED, Stop, Stream, check_sources, streams};
