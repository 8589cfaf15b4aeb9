//! The item and user tables, as the driver reads them for all workers.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use recoflow_als::{Peers, Shards};
use recoflow_data::catalog::{Item, read_items, read_users};
use recoflow_data::spelling::{grouped, plain, quoted, suggestion};
use recoflow_data::{Ids, SHARDS, hash_id, shard_of};
use recoflow_engine::Team;
use recoflow_publisher::{Shelf, wait};
use recoflow_ranking::{Ranker, Subjects, alike};
use serde::{Deserialize, Serialize};

use crate::report::Report;
use crate::{Error, Result, Settings};

const MAX_SEGMENTS: usize = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Roster {
    items: Option<Vec<(String, Item)>>,
    /// The rows of the user table, and those that are in each segment.
    users: Option<usize>,
    segments: BTreeMap<String, Vec<String>>,
}

/// This worker's users who are in a segment, in hash order, and the number of that segment.
pub(super) struct Members {
    pub ids: Ids,
    pub segments: Vec<u32>,
}

impl Roster {
    /// With a `shelf`, the changes that were made through the service count too.
    pub fn read(settings: &Settings, shelf: Option<&Shelf>) -> Result<Roster> {
        let users = settings.users.as_ref().map(read_users).transpose()?;
        let (rule, mut segments) = (&settings.ranking.segments, BTreeMap::<String, Vec<String>>::new());
        for (id, user) in users.iter().flatten() {
            rule.name_of(user).into_iter().for_each(|name| segments.entry(name).or_default().push(id.clone()));
        }
        let columns = BTreeSet::from_iter(
            users
                .iter()
                .flatten()
                .flat_map(|(_, user)| user.attributes.keys().map(String::as_str))
                .chain(["age", "gender"]),
        );
        if let Some(name) =
            rule.by.iter().find(|name| users.is_some() && columns.iter().all(|column| plain(column) != plain(name)))
        {
            let (name, hint) = (quoted(name), suggestion(name, columns));
            return Err(Error::Usage(format!(
                "`by` under [ranking.segments] names {name}{hint}, which no user in the table has"
            )));
        }
        if segments.len() > MAX_SEGMENTS {
            let count = grouped(segments.len());
            return Err(Error::Usage(format!(
                "`by` under [ranking.segments] makes {count} segments; the limit is 10,000"
            )));
        }
        let mut items = settings.items.as_ref().map(read_items).transpose()?;
        if let Some(shelf) = shelf {
            let before = |id: &str| items.as_ref().and_then(|items| items.get(id)).cloned().unwrap_or_default();
            let changed =
                wait(recoflow_feed::changed_items(shelf, before)).map_err(|e| Error::Failed(e.to_string()))?;
            changed.into_iter().for_each(|(id, item)| _ = items.get_or_insert_default().insert(id, item));
        }
        let items = items.map(Vec::from_iter);
        Ok(Roster { items, users: users.map(|users| users.len()), segments })
    }

    /// The items of the log and of the table together, and the number there of each of the log's.
    pub(super) fn subjects(&self, team: &Team, logged: &Ids, similar: usize) -> Result<(Subjects, Vec<u32>)> {
        let table = self.items.as_deref().unwrap_or_default();
        let (listed, order) = Ids::from_iter(table.iter().map(|(id, _)| id)).in_hash_order();
        let ids = logged.union(&listed);
        let described = |row: Option<usize>| row.map(|row| Arc::new(table[order[row] as usize].1.clone()));
        let items: Vec<_> = listed.find_all(&ids).map(described).collect();
        let alike = Arc::new(if table.is_empty() { Default::default() } else { alike(team, &items)? });
        let numbers = ids.find_all(logged).flatten().map(|number| number as u32).collect();
        Ok((Subjects { ids, items, alike, segments: self.segments.keys().cloned().collect(), similar }, numbers))
    }

    pub(super) fn members(&self, team: &Team, erased: &[(u64, i64)]) -> Members {
        let (own, erased) = (
            Shards::assigned(SHARDS, team.index(), team.count()),
            HashSet::<u64>::from_iter(erased.iter().map(|(hash, _)| *hash)),
        );
        let all = self
            .segments
            .values()
            .zip(0u32..)
            .flat_map(|(users, segment)| users.iter().map(move |user| (user, segment)));
        let is_own = |hash: u64| own.contains(&shard_of(hash)) && !erased.contains(&hash);
        let (ids, segments): (Ids, Vec<u32>) = all.filter(|(user, _)| is_own(hash_id(user))).unzip();
        let (ids, order) = ids.in_hash_order();
        Members { ids, segments: order.iter().map(|&row| segments[row as usize]).collect() }
    }

    /// Enters the tables in the report, with any settings that they show to be without effect.
    pub(super) fn describe(&self, ranker: &Ranker, now: i64, report: &mut Report) {
        self.users.into_iter().for_each(|users| report.count("users in the user table", users));
        if let Some(items) = &self.items {
            report.count("items in the item table", items.len());
            report.count(
                "items unavailable, expired or unpublished",
                items.iter().filter(|(_, item)| !item.is_offered(now)).count(),
            );
        }
        let settings = ranker.settings();
        if ranker.categories().is_empty() && (settings.max_per_category.is_some() || settings.categories_in_turn) {
            report
                .warnings
                .push("no item has a category, so lists cannot be varied by it; name a table under [items]".into());
        }
        for (segment, categories) in settings.segments.by_hand() {
            if !self.segments.is_empty() && !self.segments.contains_key(&segment) {
                let hint = suggestion(&segment, self.segments.keys().map(String::as_str));
                report.warnings.push(format!("no user is in the segment {}{hint}", quoted(&segment)));
            }
            let unknown = categories.iter().filter(|name| !ranker.has_category(name));
            report.warnings.extend(
                unknown.map(|name| {
                    format!("no item has the category {} of the segment {}", quoted(name), quoted(&segment))
                }),
            );
        }
    }
}
