//! Top-N lists for a worker's share of a model, made a batch at a time and never held whole.

use std::borrow::Cow;

use recoflow_als::{Catalog, Csr, Factors, Peers};
use recoflow_data::Ids;
use recoflow_data::storage::Location;
use recoflow_data::write::{self, Column, Format, Type};
use serde::{Deserialize, Serialize};

use crate::{Error, Model, Result, Team};

/// List entries in a batch.
const BATCH: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// For each user, items that they have not seen.
    Recommend,
    /// For each item, other items by cosine.
    SimilarItems,
    SimilarUsers,
    /// For each item, users who have not seen it.
    Audience,
}

impl Kind {
    /// The columns of the subject and of what is listed for it.
    pub fn columns(self) -> [&'static str; 2] {
        match self {
            Kind::Recommend => ["user", "item"],
            Kind::SimilarItems => ["item", "similar"],
            Kind::SimilarUsers => ["user", "similar"],
            Kind::Audience => ["item", "user"],
        }
    }

    pub fn schema(self) -> [(&'static str, Type); 4] {
        let [subject, listed] = self.columns();
        [(subject, Type::Text), ("rank", Type::Int), (listed, Type::Text), ("score", Type::Float)]
    }

    /// Lists of users need all users in one place.
    pub fn lists_users(self) -> bool {
        matches!(self, Kind::SimilarUsers | Kind::Audience)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub kind: Kind,
    pub top: usize,
    /// Lists for these subjects only.
    pub only: Option<Vec<String>>,
    /// Nothing else is listed.
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
}

impl Request {
    pub fn all(kind: Kind, top: usize) -> Request {
        Request { kind, top, only: None, allow: None, deny: Vec::new() }
    }
}

/// Some subjects and their lists.
pub struct Lists<'a> {
    pub subjects: &'a Ids,
    pub listed: &'a Ids,
    /// Rows of `subjects`, one for each row of `entries`.
    pub rows: &'a [u32],
    /// Rows of `listed`, best first, and their scores.
    pub entries: Csr,
}

pub struct Lister<'a> {
    request: &'a Request,
    subjects: &'a Ids,
    pub listed: &'a Ids,
    queries: Cow<'a, Factors>,
    /// For each subject, what must not be listed.
    excluded: Cow<'a, Csr>,
    catalog: Catalog,
    /// This worker's subjects.
    rows: Vec<u32>,
    /// How many of the subjects that were asked for are in this worker's share.
    pub found: usize,
}

impl<'a> Lister<'a> {
    /// `items` are those of all workers.
    pub fn new(team: &Team, model: &'a Model, items: &'a Factors, request: &'a Request) -> Result<Lister<'a>> {
        let (ratings, kind) = (&model.ratings, request.kind);
        if kind.lists_users() && team.count() > 1 {
            return Err(Error::Usage("lists of users are made on one machine: leave out --workers".into()));
        }
        let (users, items) = ((&ratings.users, &model.users), (&ratings.items, items));
        let ((subjects, queries), (listed, candidates)) = match kind {
            Kind::Recommend => (users, items),
            Kind::SimilarItems => (items, items),
            Kind::SimilarUsers => (users, users),
            Kind::Audience => (items, users),
        };
        let by_cosine = matches!(kind, Kind::SimilarItems | Kind::SimilarUsers);
        let queries = if by_cosine { Cow::Owned(queries.normalized()) } else { Cow::Borrowed(queries) };
        let excluded = match kind {
            Kind::Recommend => Cow::Borrowed(&ratings.matrix),
            Kind::Audience => Cow::Owned(ratings.matrix.transpose(subjects.len(), 0)),
            _ => Cow::Owned(Csr::from_rows((0..subjects.len() as u32).map(|itself| [(itself, 0.0)]))),
        };
        // A zero vector has no direction, and so is like nothing.
        let has_direction = |row: u32| !by_cosine || queries.norm(row as usize) > 0.0;

        let mut order = eligible(listed, listed.tie_order(), request.allow.as_deref(), &request.deny);
        order.retain(|&row| has_direction(row));
        let catalog = Catalog::new(model.params.isa, if by_cosine { &queries } else { candidates }, order);
        let own = if kind.columns()[0] == "item" { ratings.item_shards.own(team) } else { 0..subjects.len() };
        let mut rows = eligible(subjects, own.map(|row| row as u32).collect(), request.only.as_deref(), &[]);
        let found = rows.len();
        rows.retain(|&row| has_direction(row));
        Ok(Lister { request, subjects, listed, queries, excluded, catalog, rows, found })
    }

    pub fn has_candidates(&self) -> bool {
        !self.catalog.is_empty()
    }

    /// Makes every list and writes it to a table. Returns the number of lists that are not empty.
    pub fn write(&self, team: &Team, location: &Location, format: Format) -> Result<u64> {
        let (progress, made) = (&*team.progress, std::sync::atomic::AtomicU64::new(0));
        progress.begin(if self.request.kind == Kind::Recommend { "recommend" } else { "list" }, self.rows.len() as u64);
        // A small table comes in smaller batches, so that little is left to write after the last.
        let most = (self.rows.len() / 12).clamp(384, 2048);
        let batches =
            Vec::from_iter(self.rows.chunks((BATCH / self.request.top.min(self.listed.len()).max(1)).clamp(1, most)));
        write::table(location, format, &self.request.kind.schema(), batches.len(), |batch, encoder| {
            let (rows, subjects, listed) = (batches[batch], self.subjects, self.listed);
            let entries = self.catalog.top(&self.queries, rows, |row| self.excluded.row(row).columns, self.request.top);
            made.fetch_add(
                entries.iter().filter(|list| !list.is_empty()).count() as u64,
                std::sync::atomic::Ordering::Relaxed,
            );
            progress.advance(rows.len() as u64)?;
            Ok::<_, Error>(encoder.encode(&Lists { subjects, listed, rows, entries }.columns())?)
        })?;
        Ok(made.into_inner())
    }
}

impl Lists<'_> {
    pub fn columns(&self) -> [Column<'_>; 4] {
        let lengths = || self.entries.iter().map(|list| list.len());
        let mut ranks = Vec::with_capacity(self.entries.entries());
        lengths().for_each(|length| ranks.extend(1..length as i32 + 1));
        [
            Column::Runs(self.subjects, self.rows.iter().map(|&row| row as usize).zip(lengths()).collect()),
            Column::Int(ranks),
            Column::Text(self.listed, self.entries.columns().into()),
            Column::Float(self.entries.values().into()),
        ]
    }
}

/// Those of `rows` whose ids are allowed and not denied.
pub fn eligible(ids: &Ids, mut rows: Vec<u32>, allow: Option<&[String]>, deny: &[String]) -> Vec<u32> {
    let mut is_eligible = vec![allow.is_none(); ids.len()];
    for (names, value) in [(allow.unwrap_or_default(), true), (deny, false)] {
        names.iter().filter_map(|id| ids.find(id)).for_each(|row| is_eligible[row] = value);
    }
    rows.retain(|&row| is_eligible[row as usize]);
    rows
}
