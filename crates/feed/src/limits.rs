//! What one request may hold.

use recoflow_data::MAX_ID_BYTES;

use crate::{Error, Result};

pub const MAX_BODY: usize = 4 << 20;
const MAX_COUNT: u32 = 1000;
const MAX_EVENTS: usize = 10_000;
/// The bytes of one change to an item.
pub const MAX_ITEM: usize = 256 << 10;
pub const MAX_PROFILE: usize = 16 << 10;

const DEFAULT_COUNT: u32 = 10;

/// An id, or another name that a caller chooses.
pub fn id<'a>(what: &str, id: &'a str) -> Result<&'a str> {
    match id.len() {
        1..=MAX_ID_BYTES => Ok(id),
        _ => Err(Error::Invalid(format!("`{what}` must have from 1 to {MAX_ID_BYTES} bytes"))),
    }
}

pub fn count(count: Option<u32>) -> Result<usize> {
    match count.unwrap_or(DEFAULT_COUNT) {
        count @ 1..=MAX_COUNT => Ok(count as usize),
        _ => Err(Error::Invalid(format!("`count` must be from 1 to {MAX_COUNT}"))),
    }
}

pub fn size(what: &str, bytes: usize, most: usize) -> Result<()> {
    if bytes <= most { Ok(()) } else { Err(Error::TooLarge(format!("{what} may have at most {} KiB", most >> 10))) }
}

pub fn events(count: usize) -> Result<()> {
    if count <= MAX_EVENTS {
        Ok(())
    } else {
        Err(Error::TooLarge(format!("a request may have at most {MAX_EVENTS} events")))
    }
}
