//! What the real-time layer keeps in the store for someone who was active lately.

use serde::{Deserialize, Serialize};

use crate::{Result, Source, decode, encode};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Fresh {
    /// Changes whenever their events do.
    pub stamp: i64,
    /// Their current list.
    pub items: Vec<String>,
    pub sources: Vec<Source>,
    /// Their events since the generation, for [`crate::Ranker::person`].
    pub recent: Vec<u8>,
}

impl Fresh {
    /// The bytes of a `Fresh` with these fields, without copying them first.
    pub fn bytes_of(stamp: i64, items: &[&str], sources: &[Source], recent: &[u8]) -> Vec<u8> {
        encode(&(stamp, items, sources, recent))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Fresh> {
        decode(bytes, "real-time list")
    }
}

/// An event since the generation. Its action is numbered by the generation's rule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recent<'a> {
    pub item: &'a str,
    pub action: u8,
    pub time: i64,
    pub amount: f32,
}

impl<'a> Recent<'a> {
    pub fn to_bytes(events: &[Recent<'_>]) -> Vec<u8> {
        encode(&events)
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<Vec<Recent<'a>>> {
        if bytes.is_empty() { Ok(Vec::new()) } else { decode(bytes, "real-time list") }
    }
}
