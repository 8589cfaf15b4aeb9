//! `show`, and what else the live generation says about a user.

use std::sync::Arc;

use recoflow_data::catalog::{User, read_users};
use recoflow_data::time;
use recoflow_feed::{Log, Snapshot, Watcher};
use recoflow_publisher::{Served, Shelf, Subject, wait};
use recoflow_ranking::{Fresh, Reasons, Source};
use serde::Serialize;

use super::Named;
use crate::upkeep::publish::store_error;
use crate::{Context, Error, Result};

#[derive(Debug, Serialize)]
pub struct Shown {
    pub user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<User>,
    pub generation: String,
    /// `live`, `user`, or `hot` for someone without a list.
    pub source: &'static str,
    pub items: Vec<Named>,
}

impl Context {
    /// The list that a user is served.
    pub fn show(&self, user: &str) -> Result<Shown> {
        let shelf = self.shelf()?;
        let empty =
            || Error::Failed(format!("nothing is published in {} yet: `recoflow run LOG` does that", shelf.describe()));
        let (served, titles) = (shelf.list_for(user).map_err(store_error)?.ok_or_else(empty)?, self.titles()?);
        let profile =
            self.settings.users.as_ref().map(read_users).transpose()?.and_then(|mut users| users.remove(user));
        let sources = sources_of(&shelf, &served, user)?;
        let snapshot = snapshot(&shelf)?;
        let offered = served.items.iter().enumerate().filter(|(_, id)| snapshot.offers(id, None, time::now()));
        let items = offered.map(|(i, id)| Named { source: sources.get(i).copied(), ..titles.name(id) }).collect();
        Ok(Shown { user: user.to_owned(), profile, generation: served.generation, source: served.source, items })
    }

    /// Nothing unless the live generation has a ranker, and knows both the user and the item.
    pub(super) fn reasons(&self, user: &str, item: &str) -> Result<Option<Reasons>> {
        let shelf = self.shelf()?;
        let Some(served) = shelf.list_for(user).map_err(store_error)?.filter(|served| served.source != "hot") else {
            return Ok(None);
        };
        let (snapshot, history) = (snapshot(&shelf)?, stored(&shelf, &served, Subject::History, user)?);
        let ranker = &snapshot.ranker;
        let Some(number) = ranker.find(item).filter(|_| !snapshot.is_bare) else { return Ok(None) };
        let recent = fresh(&shelf, &served, user)?.unwrap_or_default().recent;
        let reasons = ranker.explain(&ranker.person(&history, &recent, None)?, number);
        let (place, sources) =
            (served.items.iter().position(|listed| listed == item), sources_of(&shelf, &served, user)?);
        Ok(Some(Reasons {
            rank: place.map(|place| place + 1),
            source: place.and_then(|place| sources.get(place).copied()),
            ..reasons
        }))
    }
}

/// One of a user's keys in the generation that served them, or nothing.
fn stored(shelf: &Shelf, served: &Served, subject: Subject, user: &str) -> Result<Vec<u8>> {
    Ok(wait(shelf.get(shelf.list_key(&served.generation, subject, user))).map_err(store_error)?.unwrap_or_default())
}

fn fresh(shelf: &Shelf, served: &Served, user: &str) -> Result<Option<Fresh>> {
    let bytes = stored(shelf, served, Subject::Fresh, user)?;
    Ok((!bytes.is_empty()).then(|| Fresh::from_bytes(&bytes)).transpose()?)
}

/// The source of each item that was served, if the generation has them.
fn sources_of(shelf: &Shelf, served: &Served, user: &str) -> Result<Vec<Source>> {
    Ok(match served.source {
        "live" => fresh(shelf, served, user)?.unwrap_or_default().sources,
        "user" => stored(shelf, served, Subject::Sources, user)?.into_iter().map_while(Source::from_letter).collect(),
        _ => Vec::new(),
    })
}

/// The live generation as a server sees it, with the catalogue's changes since the run.
fn snapshot(shelf: &Shelf) -> Result<Arc<Snapshot>> {
    Ok(wait(Watcher::start(shelf, Log::new(|_| {}))).map_err(|e| Error::Failed(e.to_string()))?.snapshot())
}
