//! Ids, events and catalogues, and reading and writing tables wherever they live.

pub mod catalog;
mod coder;
mod digits;
mod error;
mod ids;
mod in_order;
mod interner;
mod key;
pub mod log;
mod progress;
pub mod read;
pub mod spelling;
pub mod storage;
pub mod time;
mod vectorised;
pub mod write;

pub use coder::{Coder, Codes};
pub use error::{Error, Result};
pub use ids::{Ids, MAX_ID_BYTES, SHARDS, hash_id, shard_of};
pub use interner::Interner;
pub use key::{Key, KeyBytes, Keys, Spelled};
pub use progress::{Progress, Stage, lock};
pub use vectorised::{prefetch, vectorised};
