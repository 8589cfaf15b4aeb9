//! `publish`: tables of lists become the live generation.

use rayon::prelude::*;
use recoflow_als::Csr;
use recoflow_data::log::roles::{ITEM, USER};
use recoflow_data::read::{Kind, Role, Source, Wanted, for_each_block};
use recoflow_data::{Ids, Interner, MAX_ID_BYTES, Spelled};
use recoflow_publisher::{Generation, ListEncoder, Shelf, Subject};

use crate::report::{Published, Report};
use crate::{Context, Error, Result};

const RANK: Role = Role::new("rank", Kind::Number, &["rank position"]);
const SCORE: Role = Role::new("score", Kind::Number, &["score prediction rating"]);
const SIMILAR: Role = Role::new("similar", Kind::Text, &["similar"]);

pub(crate) fn store_error(error: recoflow_publisher::Error) -> Error {
    match error {
        recoflow_publisher::Error::Settings(message) => Error::Usage(message),
        other => Error::Failed(other.to_string()),
    }
}

pub(crate) fn go_live(
    context: &Context,
    shelf: &Shelf,
    generation: Generation<'_>,
    hot: &[String],
    report: &mut Report,
) -> Result<()> {
    context.progress.begin("publish", 0);
    context.progress.advance(0)?;
    let (summary, cleaned) =
        report.timed("publish", |_| generation.publish(hot, Default::default())).map_err(store_error)?;
    report
        .warnings
        .extend(cleaned.err().map(|error| format!("the lists are live, but older ones are not yet removed: {error}")));
    report.published = Some(Published { store: shelf.describe(), summary });
    Ok(())
}

/// The lists of a table whose rows may come in any order.
struct Table {
    subjects: Ids,
    items: Ids,
    lists: Csr,
}

impl Context {
    /// Publishes users' lists, and lists of similar items if there are any. The hot list is the most recommended items.
    pub fn publish(&self, lists: &str, similar: Option<&str>) -> Result<Report> {
        crate::batch::check_top(self.settings.lists.top)?;
        let (shelf, mut report) = (self.shelf()?, Report::default());
        let generation = Generation::begin(&shelf).map_err(store_error)?;
        let hot = self.alone(|_| {
            let mut add = |path: &str, roles: [Role; 2], subject| {
                let table = report.timed("read", |_| self.read_lists(path, roles))?;
                report.timed("write lists", |_| self.add_lists(&table, subject, &generation)).map(|()| table)
            };
            let hot = add(lists, [USER, ITEM], Subject::User)?.most_listed(self.settings.lists.top);
            similar.map(|path| add(path, [ITEM, SIMILAR.required()], Subject::Similar)).transpose()?;
            Ok(hot)
        })?;
        go_live(self, &shelf, generation, &hot, &mut report)?;
        Ok(report)
    }

    fn read_lists(&self, path: &str, [subject, item]: [Role; 2]) -> Result<Table> {
        let source = Source::at([path]);
        let (mut subjects, mut items, mut entries) = (Interner::default(), Interner::default(), Vec::new());
        self.progress.begin("read", recoflow_data::storage::find(path)?.iter().map(|file| file.size).sum());
        for_each_block(&source, &Wanted::new(&source, &[subject, item, RANK, SCORE])?, |_, rows| {
            let by_rank = !rows.columns[2].is_absent();
            let (owners, listed) =
                (rows.columns[0].spans().unwrap_or_default(), rows.columns[1].spans().unwrap_or_default());
            for (row, (owner, listed)) in owners.iter().zip(listed).enumerate() {
                let wrong = |what: &str| recoflow_data::Error::Data(format!("line {}: {what}", rows.line(row)));
                let order = if by_rank {
                    rows.number(2, row, None)
                } else {
                    rows.number(3, row, None).map(|score| score.map(|x| -x))
                };
                let order =
                    order.ok().flatten().ok_or_else(|| wrong("it has no `rank` or `score` that is a number"))?;
                if [owner, listed].iter().any(|id| !(1..=MAX_ID_BYTES).contains(&id.range().len())) {
                    return Err(wrong("an id is empty, or too long"));
                }
                let (owner, listed) =
                    (Spelled::new(&rows.text, owner.range()), Spelled::new(&rows.text, listed.range()));
                entries.push((subjects.number(owner), order as f32, items.number(listed)));
            }
            self.progress.advance(rows.bytes)
        })?;

        let (subjects, items) = (subjects.into_ids(), items.into_ids());
        let mut ties = vec![0; items.len()];
        items.tie_order().into_iter().enumerate().for_each(|(place, item)| ties[item as usize] = place);
        entries.par_sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then_with(|| ties[a.2 as usize].cmp(&ties[b.2 as usize]))
        });
        // An item that a list names twice keeps its better place.
        let (mut lists, mut last_in) = (Csr::with_capacity(subjects.len(), entries.len()), vec![u32::MAX; items.len()]);
        for list in entries.chunk_by(|a, b| a.0 == b.0) {
            let is_new =
                |(owner, _, item): &&(u32, f32, u32)| std::mem::replace(&mut last_in[*item as usize], *owner) != *owner;
            list.iter().filter(is_new).for_each(|&(_, order, item)| lists.push(item, order));
            lists.end_row();
        }
        Ok(Table { subjects, items, lists })
    }

    fn add_lists(&self, table: &Table, subject: Subject, generation: &Generation<'_>) -> Result<()> {
        self.progress.begin("write lists", table.subjects.len() as u64);
        let encoder = ListEncoder::new(&table.items);
        table.subjects.hash_order().par_chunks(1024).try_for_each(|rows| {
            let lists =
                rows.iter().map(|&row| (table.subjects.get(row as usize), table.lists.row(row as usize).columns));
            self.progress.advance(rows.len() as u64)?;
            generation.add(&encoder.batch(subject, lists)).map_err(store_error)
        })
    }
}

impl Table {
    /// The items by the sum of 1 ÷ rank over all lists.
    fn most_listed(&self, top: usize) -> Vec<String> {
        let mut merit = vec![0u64; self.items.len()];
        for list in self.lists.iter() {
            list.columns
                .iter()
                .zip(1u32..)
                .for_each(|(&item, rank)| merit[item as usize] += u64::from(u32::MAX / rank));
        }
        let mut items = self.items.tie_order();
        items.sort_by_key(|&item| std::cmp::Reverse(merit[item as usize]));
        items.iter().take(top).map(|&item| self.items.get(item as usize).to_owned()).collect()
    }
}
