//! Reading generations, as a shop's own backend would.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Key, Op, Result, Score, Shelf, Subject, wait};

pub(crate) const FORMAT: u32 = 1;

/// Pieces of a blob that are fetched together.
const BLOB_STEP: usize = 8;

/// What a generation says about itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub generation: String,
    /// Milliseconds since 1970.
    pub published: i64,
    pub users: usize,
    pub similar: usize,
    pub hot: usize,
    /// About how much of a server's memory it takes.
    pub bytes: u64,
    /// The generation that was live before.
    pub previous: Option<String>,
    pub measures: Measures,
}

/// What the quality gate compares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measures {
    /// Names the log sources. Absent for a bare table of lists, as are the events and the quality.
    pub lineage: Option<String>,
    pub events: Option<u64>,
    /// Milliseconds since 1970.
    pub newest_event: Option<i64>,
    pub users: u64,
    /// Distinct items that are in some user's list.
    pub coverage: Option<u64>,
    /// The length of the longest list, on which coverage depends.
    pub top: usize,
    pub quality: Option<Score>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Served {
    pub generation: String,
    /// `live`, `user`, or `hot` for someone without a list.
    pub source: &'static str,
    pub items: Vec<String>,
}

pub(crate) fn parse<T: DeserializeOwned>(key: &Key, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|e| Error::Unreadable(format!("{} was not written by this release: {e}", key.as_str())))
}

impl Shelf {
    /// The name of the live generation.
    pub async fn current(&self) -> Result<Option<String>> {
        Ok(self.one(Op::Get(self.current_key())).await?.text())
    }

    pub async fn summary(&self, generation: &str) -> Result<Option<Summary>> {
        let key = self.summary_key(generation);
        self.get(key.clone()).await?.map(|json| parse(&key, &json)).transpose()
    }

    pub async fn hot(&self, generation: &str) -> Result<Option<Vec<String>>> {
        let key = self.hot_key(generation);
        self.get(key.clone()).await?.map(|json| parse(&key, &json)).transpose()
    }

    /// What [`crate::Batch::blob`] stored. Nothing if the generation has no such blob, or has been removed.
    pub async fn blob(&self, generation: &str, name: &str) -> Result<Option<Vec<u8>>> {
        let key = self.list_key(generation, Subject::Blob, name);
        let Some(count) = self.get(key.clone()).await? else { return Ok(None) };
        let (count, mut bytes): (usize, _) = (parse(&key, &count)?, Vec::new());
        for first in (0..count).step_by(BLOB_STEP) {
            let piece = |i| Op::Get(self.list_key(generation, Subject::Blob, &format!("{name}:{i}")));
            for reply in self.run((first..count).take(BLOB_STEP).map(piece).collect()).await? {
                let Some(piece) = reply.bytes() else { return Ok(None) };
                bytes.extend_from_slice(&piece);
            }
        }
        Ok(Some(bytes))
    }

    /// Reads from the live generation, and again if publishes removed that meanwhile.
    fn read_live<T>(&self, read: impl Fn(&str) -> Result<Option<T>>) -> Result<Option<T>> {
        let mut current = wait(self.current())?;
        while let Some(generation) = current {
            let found = read(&generation)?;
            current = wait(self.current())?;
            if current.as_ref() == Some(&generation) {
                let gone = || {
                    Error::Unreadable(format!("the live generation {generation} is missing from {}", self.describe()))
                };
                return found.ok_or_else(gone).map(Some);
            }
        }
        Ok(None)
    }

    /// Nothing before the first publish. Blocks.
    pub fn status(&self) -> Result<Option<Summary>> {
        self.read_live(|generation| wait(self.summary(generation)))
    }

    /// The first there is of a user's real-time list, published list and the hot list, less hidden items.
    /// Nothing before the first publish. Blocks.
    pub fn list_for(&self, user: &str) -> Result<Option<Served>> {
        self.read_live(|generation| {
            let own = [Subject::Live, Subject::User].into_iter().filter(|_| user.len() <= recoflow_data::MAX_ID_BYTES);
            let own = own.map(|subject| (subject.word(), self.list_key(generation, subject, user)));
            for (source, key) in own.chain([("hot", self.hot_key(generation))]) {
                if let Some(json) = wait(self.get(key.clone()))? {
                    let mut items: Vec<String> = parse(&key, &json)?;
                    let hidden = wait(self.one(Op::Members(self.hidden_key())))?.members();
                    items.retain(|item| !hidden.contains(item));
                    return Ok(Some(Served { generation: generation.to_owned(), source, items }));
                }
            }
            Ok(None)
        })
    }
}
