//! The log of what was shown under experiments: a capped stream of `Exposure` messages, for callers to read on from.

use prost::Message;
use recoflow_publisher::{EntryId, Key, Op, Shelf};
use serde_json::json;

use super::Arm;
use crate::api::{Exposure, Exposures, Listed};
use crate::settings::duration;
use crate::{Error, Result, Service};

const KEPT: usize = 100_000;
const BATCH: usize = 1000;

fn key(shelf: &Shelf) -> Key {
    shelf.key("exposures")
}

async fn after(shelf: &Shelf, id: EntryId) -> Result<Vec<(EntryId, Exposure)>> {
    let entries = shelf.one(Op::After { key: key(shelf), id, count: BATCH }).await?.entries();
    let read = entries.iter().map(|entry| Exposure::decode(&*entry.value).map(|exposure| (entry.id, exposure)));
    read.collect::<Result<_, _>>().map_err(|e| Error::unreadable("an exposure", e))
}

pub async fn erase(shelf: &Shelf, user: &str) -> Result<()> {
    let mut cursor = EntryId::MIN;
    loop {
        let batch = after(shelf, cursor).await?;
        let own = batch.iter().filter(|(_, exposure)| exposure.user == user);
        shelf.run(own.map(|(id, _)| Op::DeleteEntry(key(shelf), *id)).collect()).await?;
        match batch.get(BATCH - 1) {
            Some((last, _)) => cursor = *last,
            None => return Ok(()),
        }
    }
}

impl Service {
    /// The items are already recorded as shown, so a failure here must not keep them from the caller.
    pub(crate) async fn log_exposure(&self, user: &str, arm: Arm<'_>, time: i64, items: &[Listed]) {
        let plain = |item: &Listed| Listed {
            id: item.id.clone(),
            source: item.source.clone(),
            token: item.token.clone(),
            details: None,
        };
        let (experiment, variant) = (arm.experiment.name.clone(), arm.variant.name.clone());
        let items = items.iter().map(plain).collect();
        let value =
            Exposure { cursor: String::new(), time, user: user.to_owned(), experiment, variant, items }.encode_to_vec();
        let (key, kept) = (key(&self.shelf), duration(self.settings.keep_pages));
        let ops = [Op::Append { key: key.clone(), value, cap: Some(KEPT) }, Op::Expire(key, kept)];
        if let Err(error) = self.shelf.each(ops).await {
            self.log.error("exposure_lost", json!({"error": error.to_string()}));
        }
    }

    pub async fn exposures(&self, cursor: Option<&str>) -> Result<Exposures> {
        let id = cursor.map_or(Some(EntryId::MIN), EntryId::parse);
        let id = id.ok_or_else(|| Error::Invalid("`after` must be the cursor of an exposure".into()))?;
        self.require_store()?;
        let with_cursor = |(id, exposure): (EntryId, Exposure)| Exposure { cursor: id.to_string(), ..exposure };
        Ok(Exposures { exposures: after(&self.shelf, id).await?.into_iter().map(with_cursor).collect() })
    }
}
