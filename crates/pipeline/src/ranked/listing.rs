//! Every list of a generation, made a block of users at a time and never held whole.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;
use recoflow_als::{Csr, Factors, Peers, Shards};
use recoflow_data::write::{self, TableDraft};
use recoflow_data::{Ids, hash_id};
use recoflow_engine::lists::{Kind, Lists};
use recoflow_engine::{Marks, Team};
use recoflow_publisher::{Batch, ListEncoder, Subject};
use recoflow_ranking::{Ask, Habits, Person, Pick, Ranker, Source};

use super::{Fitted, Study};
use crate::job::{Emit, Emitted};
use crate::report::{ListReport, Report};
use crate::settings::ListSettings;
use crate::{Error, Result};

/// Lists in a batch that is not one of users.
const BATCH: usize = 1024;

pub(super) struct Listing<'a> {
    study: &'a Study<'a>,
    fitted: &'a Fitted,
    ranker: &'a Ranker,
    lengths: &'a ListSettings,
    habits: Habits<'a>,
    encoder: ListEncoder,
    emit: Emit<'a>,
}

/// What the users' lists add up to.
struct Totals {
    lists: AtomicU64,
    by_source: [AtomicU64; Source::COUNT],
    listed: Marks,
}

impl<'a> Listing<'a> {
    pub fn new(
        study: &'a Study<'a>,
        fitted: &'a Fitted,
        lengths: &'a ListSettings,
        emit: Emit<'a>,
    ) -> Result<Listing<'a>> {
        let (ranker, encoder) = (&fitted.ranker, ListEncoder::new(&study.subjects.ids));
        Ok(Listing { study, fitted, ranker, lengths, habits: Habits::new(ranker, &study.step.clock()?), encoder, emit })
    }

    fn ask(&self, count: usize) -> Ask<'static> {
        Ask::new(count, self.study.method.now)
    }

    fn send(&self, batch: Batch) -> Result<()> {
        if batch.is_empty() { Ok(()) } else { (self.emit)(Emitted::Lists(batch)) }
    }

    fn publish<S: AsRef<str>>(
        &self,
        subject: Subject,
        lists: impl Iterator<Item = (S, impl AsRef<[Pick]>)>,
    ) -> Result<()> {
        let (mut batch, mut json) = (Batch::new(subject), Vec::new());
        for (id, list) in lists {
            self.encoder.encode(list.as_ref().iter().map(|pick| pick.item), &mut json);
            batch.push(id.as_ref(), &json);
        }
        self.send(batch)
    }

    /// A block's users, with those of the user table who have no events but belong among them. Publishes their histories.
    fn people(&self, block: usize) -> Result<(Vec<String>, Vec<Person>)> {
        let (study, mut histories, mut people) = (self.study, Batch::new(Subject::History), Vec::new());
        let mut add = |user: &str, deeds: &[_]| {
            let mut person = study.person(self.ranker.reckoner(), user, deeds);
            person.frequent = self.habits.favourites(&person, deeds);
            histories.push(user, &self.ranker.reckoner().record(&person, deeds));
            // Of someone whose every event was undone nothing is known, and the hot list is theirs.
            if !person.visits().is_empty() || person.segment.is_some() {
                people.push((user.to_owned(), person));
            }
        };
        let (members, users, blocks) = (&study.members.ids, &study.events.users, study.events.blocks());
        let first_member = |block: usize| match block {
            0 => 0,
            _ if block >= blocks => members.len(),
            _ => members.rank_of(users.get(study.events.rows_of(block).start)),
        };
        let mut members = (first_member(block)..first_member(block + 1)).map(|row| members.get(row)).peekable();
        if block < blocks {
            study.walk(block, &self.fitted.cut, |user, deeds| {
                while let Some(member) = members.next_if(|&member| (hash_id(member), member) <= (hash_id(user), user)) {
                    if member != user {
                        add(member, &[]);
                    }
                }
                add(user, deeds);
            })?;
        }
        members.for_each(|member| add(member, &[]));
        self.send(histories)?;
        Ok(people.into_iter().unzip())
    }

    /// Publishes a block's lists, and returns them with their users.
    fn block(&self, block: usize, totals: &Totals) -> Result<(Vec<String>, Vec<Vec<Pick>>)> {
        let (users, people) = self.people(block)?;
        let lists =
            self.ranker.recommend_all((&people, &self.fitted.vectors(&users, &people)), &self.ask(self.lengths.top));
        self.publish(Subject::User, users.iter().zip(&lists))?;
        let (mut sources, mut by_source) = (Batch::new(Subject::Sources), [0; Source::COUNT]);
        for (user, list) in users.iter().zip(&lists) {
            sources.push(user, &Vec::from_iter(list.iter().map(|pick| pick.source.letter())));
            list.iter().for_each(|pick| by_source[pick.source as usize] += 1);
            totals.listed.mark(list.iter().map(|pick| pick.item));
        }
        self.send(sources)?;
        totals.by_source.iter().zip(by_source).for_each(|(total, count)| _ = total.fetch_add(count, Relaxed));
        totals.lists.fetch_add(lists.iter().filter(|list| !list.is_empty()).count() as u64, Relaxed);

        let (visitors, habits): (Vec<&String>, Vec<Person>) =
            users.iter().zip(people).filter(|(_, person)| person.frequent.is_some()).unzip();
        let (ask, vectors) =
            (Ask { sources: Some(&[Source::Frequent]), ..self.ask(usize::MAX) }, Factors::zeros(habits.len(), 1));
        self.publish(
            Subject::Frequent,
            visitors.into_iter().zip(self.ranker.recommend_all((&habits, &vectors), &ask)),
        )?;
        Ok((users, lists))
    }

    /// Publishes the lists of this worker's users. If there is a table `out`, writes them to it too.
    pub fn for_users(&self, team: &Team, out: Option<&TableDraft>, report: &mut Report) -> Result<()> {
        let (blocks, progress, listed) = (self.study.events.blocks().max(1), &*team.progress, &self.study.subjects.ids);
        let totals = Totals { lists: 0.into(), by_source: Default::default(), listed: Marks::new(listed.len()) };
        progress.begin("recommend", blocks as u64);
        let make = |block| progress.advance(1).map_err(Error::from).and_then(|()| self.block(block, &totals));
        match out {
            None => (0..blocks).into_par_iter().with_max_len(1).try_for_each(|block| make(block).map(drop))?,
            Some(out) => write::table(
                &out.part(team.index()),
                out.format,
                &Kind::Recommend.schema(),
                blocks,
                |block, encoder| {
                    let (users, lists) = make(block)?;
                    let subjects: Ids = users.iter().collect();
                    let entries =
                        Csr::from_rows(lists.iter().map(|list| list.iter().map(|pick| (pick.item, pick.score))));
                    let rows = Vec::from_iter(0..subjects.len() as u32);
                    Ok::<_, Error>(
                        encoder.encode(&Lists { subjects: &subjects, listed, rows: &rows, entries }.columns())?,
                    )
                },
            )?,
        }

        let lists = team.total(vec![totals.lists.into_inner()])?[0];
        let counts = team.total(totals.by_source.map(AtomicU64::into_inner).to_vec())?;
        let coverage = Some(totals.listed.count(team)? as u64);
        report.lists.push(ListReport { kind: Kind::Recommend, top: self.lengths.top, lists, coverage });
        if let Some(ranking) = &mut report.ranking {
            let all = counts.iter().sum::<u64>() as f64;
            let used = Source::all().zip(counts).filter(|(_, count)| *count > 0);
            ranking.shares = used.map(|(source, count)| (source, count as f64 / all)).collect();
        }
        Ok(())
    }

    /// Publishes the lists that are nobody's own and the ranker itself, and returns the hot list.
    pub fn for_all(&self, team: &Team, report: &mut Report) -> Result<Vec<String>> {
        team.progress.begin("list", 0);
        let (ranker, ListSettings { top, similar }) = (self.ranker, *self.lengths);
        if similar > 0 {
            let publish = |items: Vec<usize>| {
                let lists = items
                    .into_iter()
                    .map(|item| (ranker.id(item as u32), ranker.similar(item as u32, &self.ask(similar))));
                let lists: Vec<_> = lists.filter(|(_, list)| !list.is_empty()).collect();
                let count = lists.len() as u64;
                self.publish(Subject::Similar, lists.into_iter()).map(|()| count)
            };
            let own = Shards::assigned(ranker.len(), team.index(), team.count());
            let lists = team.total(vec![own.into_par_iter().chunks(BATCH).map(publish).sum::<Result<u64>>()?])?[0];
            report.lists.push(ListReport { kind: Kind::SimilarItems, top: similar, lists, coverage: None });
        }
        let hot = |category| {
            let mut list =
                ranker.recommend(&Person::default(), &Ask { sources: Some(&[Source::Hot]), category, ..self.ask(top) });
            list.retain(|pick| !ranker.is_unpopular(pick.item));
            list
        };
        if team.index() == 0 {
            let named = ranker.categories().iter().filter(|name| name.len() <= recoflow_data::MAX_ID_BYTES);
            self.publish(Subject::Category, named.map(|name| (name, hot(Some(name)))))?;
            let ask = Ask { sources: Some(&[Source::Segment]), ..self.ask(top) };
            self.publish(
                Subject::Segment,
                ranker.segments().map(|name| (name, ranker.recommend(&Person::of_segment(name), &ask))),
            )?;
            Batch::blob(Ranker::BLOB, &ranker.to_bytes()).try_for_each(|batch| self.send(batch))?;
        }
        Ok(hot(None).iter().map(|pick| ranker.id(pick.item).to_owned()).collect())
    }
}
