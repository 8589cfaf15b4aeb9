//! What the archive says about itself, and what the store says about the archive.

use std::collections::BTreeMap;

use recoflow_data::storage::Location;
use recoflow_publisher::{Op, Shelf};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::replace;
use crate::{Cursors, Error, Result};

const VERSION: u32 = 1;

/// Spark and Arrow pass over names that start with an underscore.
const FILE: &str = "_archive.json";

fn parse<T: DeserializeOwned>(json: &[u8], what: &'static str) -> Result<T> {
    let damaged = |e| Error::Failed(format!("{what} is damaged: {e}"));
    let value: serde_json::Value = serde_json::from_slice(json).map_err(damaged)?;
    if value["version"] == VERSION { serde_json::from_value(value).map_err(damaged) } else { Err(Error::Version(what)) }
}

fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// Each step is written here before it is taken, so that after a kill it is taken again with the same result.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    version: u32,
    pub id: String,
    /// By the journal's id, since a shop may move to another store and keep its history.
    pub journals: BTreeMap<String, Reached>,
    /// A merged file that is being written, and the small ones that it replaces.
    pub merging: Option<(String, Vec<String>)>,
    /// The digest of the erasures that the files have been cleared of.
    pub erased: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Reached {
    pub archived: Cursors,
    /// Where the files that are being written end.
    pub writing: Option<Cursors>,
}

impl State {
    pub fn new(erased: u64) -> State {
        State { version: VERSION, id: new_id(), journals: BTreeMap::new(), merging: None, erased }
    }

    pub fn read(folder: &Location) -> Result<Option<State>> {
        let file = folder.join(FILE).file()?;
        file.map(|file| parse(&file.read(0..file.size)?, "the archive's _archive.json")).transpose()
    }

    pub fn write(&self, folder: &Location) -> Result<()> {
        let json = serde_json::to_vec(self).map_err(recoflow_data::Error::writing(folder))?;
        replace(&folder.join(FILE), |file| file.write(&json))
    }
}

/// Which archive the journal is trimmed for. Hosts may each have a folder of the same name, and only one counts.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    version: u32,
    pub journal: String,
    pub archive: String,
    /// For messages.
    pub place: String,
    pub since: i64,
    /// The journal may lack any entry before these.
    pub trimmed: Cursors,
}

impl Claim {
    pub fn new() -> Claim {
        let (archive, place) = (String::new(), String::new());
        Claim { version: VERSION, journal: new_id(), archive, place, since: 0, trimmed: Cursors::default() }
    }

    pub async fn read(shelf: &Shelf) -> Result<Option<Claim>> {
        let json = shelf.get(shelf.key("archive")).await?;
        json.map(|json| parse(&json, "the store's record of the archive")).transpose()
    }

    pub async fn write(&self, shelf: &Shelf) -> Result<()> {
        let json = serde_json::to_vec(self).map_err(recoflow_data::Error::writing(shelf.describe()))?;
        Ok(shelf.one(Op::set(shelf.key("archive"), json)).await.map(drop)?)
    }
}
