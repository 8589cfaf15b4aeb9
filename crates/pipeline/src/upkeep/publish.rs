//! `publish`: tables of lists become the live generation. And the last steps, which `run` shares.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use recoflow_data::log::roles::{ITEM, USER};
use recoflow_data::read::{Kind, Role};
use recoflow_publisher::{Batch, Erasures, Generation, ListEncoder, Measures, RunOutcome, Shelf, Subject, wait};

use super::gate::Candidate;
use super::record::{Record, SEEN_RUNS};
use super::table::{Lists, Settler};
use crate::report::Published;
use crate::{Context, Error, Result};

const SIMILAR: Role = Role::new("similar", Kind::Text, &["similar"]);

pub(crate) fn store_error(error: recoflow_publisher::Error) -> Error {
    match error {
        recoflow_publisher::Error::Settings(message) => Error::Usage(message),
        other => Error::Failed(other.to_string()),
    }
}

impl Context {
    /// Publishes users' lists, and lists of similar items if there are any. The hot list is the most recommended items.
    pub fn publish(&self, lists: &str, similar: Option<&str>) -> Record {
        self.recorded("publish", |shelf, record| {
            crate::batch::check_top(self.settings.lists.top)?;
            for path in [lists].into_iter().chain(similar) {
                recoflow_data::storage::find(path)?
                    .iter()
                    .for_each(|file| record.note_input(&file.location, file.size));
            }
            // Nothing says when the table was made, so all who were ever erased are left out.
            let terms = self.settings.store.terms(Erasures::default());
            let mut generation = Generation::begin(shelf, terms).map_err(store_error)?;
            let report = &mut record.report;
            let (hot, measures) = self.alone(|_| {
                let read = |path, roles| Lists::read(path, roles, &self.progress);
                let (users, similar) = report.timed("read", |_| {
                    let similar = similar.map(|path| read(path, [ITEM, SIMILAR.required()]));
                    Ok::<_, Error>((read(lists, [USER, ITEM])?, similar.transpose()?))
                })?;
                generation
                    .check_room([&users].into_iter().chain(&similar).flat_map(Lists::sizes))
                    .map_err(store_error)?;
                report.timed("write lists", |_| {
                    let settled = self.add_lists(&users, Subject::User, &generation)?;
                    similar
                        .iter()
                        .try_for_each(|lists| self.add_lists(lists, Subject::Similar, &generation).map(drop))?;
                    generation.flush().map_err(store_error)?;
                    let coverage = Some(users.items.len() as u64);
                    let measures = Measures { users: settled.count, coverage, top: settled.top, ..Measures::default() };
                    Ok((settled.most_listed(self.settings.lists.top), measures))
                })
            })?;
            self.pass_gate(shelf, &hot, measures, record)?;
            self.go_live(shelf, &mut generation, &hot, record)?;
            let erased = generation.erased_users().map_or(0, |users| users.len());
            (erased > 0).then(|| record.report.count("erased users left out", erased));
            if let Some(since) = generation.paused() {
                record.report.warnings.push(format!("{}; `recoflow resume` ends the pause", paused_since(since)));
            }
            self.tidy(shelf, record)
        })
    }

    fn add_lists<'a>(&self, lists: &'a Lists, subject: Subject, generation: &Generation<'_>) -> Result<Settler<'a>> {
        let (groups, next, encoder) = (lists.groups(), AtomicUsize::new(0), ListEncoder::new(&lists.items));
        self.progress.begin("write lists", groups.len() as u64);
        let add_some = |_: rayon::BroadcastContext<'_>| {
            let (mut settler, mut json) = (lists.settler(), Vec::new());
            while let Some(group) = groups.get(next.fetch_add(1, Relaxed)) {
                let mut batch = Batch::new(subject);
                settler.settle(group, |id, items| {
                    encoder.encode(items.iter().copied(), &mut json);
                    batch.push(id, &json);
                });
                self.progress.advance(1)?;
                generation.add(&batch).map_err(store_error).inspect_err(|_| next.store(groups.len(), Relaxed))?;
            }
            Ok(settler)
        };
        rayon::broadcast(add_some).into_iter().try_fold(lists.settler(), |all, own: Result<_>| Ok(all.merge(own?)))
    }

    /// Enters the measures and the gate's verdict in the record, and fails if the gate refuses.
    pub(super) fn pass_gate(
        &self,
        shelf: &Shelf,
        hot: &[String],
        measures: Measures,
        record: &mut Record,
    ) -> Result<()> {
        let measures = record.run.measures.insert(measures);
        // A live generation that is damaged must not stand in the way of its replacement.
        let live = match shelf.status() {
            Err(recoflow_publisher::Error::Unreadable(_)) => None,
            other => other.map_err(store_error)?,
        };
        let live_hot = live.as_ref().and_then(|live| wait(shelf.hot(&live.generation)).ok()?).unwrap_or_default();
        let live = live.as_ref().map(|live| Candidate { measures: &live.measures, hot: &live_hot });
        let runs = wait(shelf.runs(SEEN_RUNS)).map_err(store_error)?;
        let verdict = record.gate.insert(self.settings.gate.judge(&Candidate { measures, hot }, live.as_ref(), &runs));
        if verdict.passed || verdict.forced {
            return Ok(());
        }
        let advice = "Nothing was changed; --force publishes these all the same";
        Err(Error::Refused(format!("the quality gate refused the new lists for {}. {advice}", verdict.reasons())))
    }

    pub(super) fn go_live(
        &self,
        shelf: &Shelf,
        generation: &mut Generation<'_>,
        hot: &[String],
        record: &mut Record,
    ) -> Result<()> {
        self.progress.begin("publish", 0);
        self.progress.advance(0)?;
        let measures = record.run.measures.clone().unwrap_or_default();
        let summary = record.report.timed("publish", |_| generation.go_live(hot, measures)).map_err(store_error)?;
        if generation.is_unchecked {
            let warning = "the store refuses INFO, so its memory, eviction policy and replicas were not checked";
            record.report.warnings.push(warning.into());
        }
        record.run.outcome = if self.settings.gate.force { RunOutcome::Forced } else { RunOutcome::Published };
        record.run.generation = Some(summary.generation.clone());
        record.report.published = Some(Published { store: shelf.describe(), summary });
        Ok(())
    }

    pub(super) fn tidy(&self, shelf: &Shelf, record: &mut Record) -> Result<()> {
        if self.settings.store.key_template.is_some() {
            self.progress.begin("write template keys", 0);
            record.report.timed("write template keys", |_| follow_pointer(shelf))?;
        }
        self.progress.begin("clean up", 0);
        if let Err(error) = record.report.timed("clean up", |_| shelf.remove_old()) {
            record.report.warnings.push(format!("the lists are live, but older ones are not yet removed: {error}"));
        }
        Ok(())
    }
}

pub(super) fn follow_pointer(shelf: &Shelf) -> Result<()> {
    let failed =
        |e| Error::Failed(format!("the pointer has moved, but some keys of `key_template` are still old: {e}"));
    shelf.follow_pointer().map_err(failed)
}

pub(super) fn paused_since(time: i64) -> String {
    format!("retrains are paused since the rollback at {}", super::to_the_second(time))
}
