//! Rows become events: the mapping, the filters, and the reading of actions, times and numbers.

use std::collections::HashMap;
use std::sync::OnceLock;

use xxhash_rust::xxh3::xxh3_64;

use super::filter::Filter;
use super::names::Names;
use super::roles::column::*;
use super::{Account, Action, Actions, Events, NO_TIME};
use crate::digits::ten_digit_numbers;
use crate::read::{
    Cells, Format, Kind, NoNumber, Origin, Reject, Role, Rows, Selection, Share, Source, Span, Table, Wanted,
};
use crate::spelling::{plain, quoted};
use crate::time::{Clock, NoTime, day_or_month_first};
use crate::{Error, MAX_ID_BYTES, Result};

/// Why a row gave no event.
pub(super) enum Loss {
    Dropped(usize),
    UnknownAction(u32),
    Malformed(String),
    /// The whole log cannot be read without a setting.
    Ambiguous(String),
}

const RULES: [&str; 5] = ["no user", "no item", "repeated header", "no action", "zero quantity"];
const NO_USER: Loss = Loss::Dropped(0);
const NO_ITEM: Loss = Loss::Dropped(1);
const REPEATED_HEADER: Loss = Loss::Dropped(2);
const NO_ACTION: Loss = Loss::Dropped(3);
const ZERO_QUANTITY: Loss = Loss::Dropped(4);

/// Reads the rows of one source.
pub(super) struct Parser {
    pub source: Source,
    pub origins: Vec<Origin>,
    pub wanted: Wanted,
    /// The rows are finished ratings, so one whose rating is empty is not an event of another kind.
    pub needs_ratings: bool,
    /// The rows are messages: one may lack a time, and none may stop the others.
    pub streams: bool,
    pub actions: Actions,
    renamed: HashMap<String, Action>,
    pub fixed: Option<Action>,
    pub filters: Vec<Filter>,
    missing: Vec<Vec<u8>>,
    clock: Clock,
    /// The clock with the order of day and month that the source's dates give away, once that has been looked for.
    settled: OnceLock<Option<Clock>>,
}

impl Parser {
    pub fn new(source: &Source, origins: &[Origin], roles: &[Role], actions: &Actions) -> Result<Parser> {
        if source.decimal.is_some_and(|mark| mark != '.' && mark != ',') {
            return Err(Error::Settings("`decimal` must be \".\" or \",\"".into()));
        }
        let (is_archive, mut roles) = (source.format == Some(Format::Archive), roles.to_vec());
        if is_archive {
            roles[EVENT_ID].kind = Kind::Number;
        }
        let mut wanted = Wanted::new(source, &roles)?;
        let fixed = source.action.as_deref().map(|name| actions.require(name, "action")).transpose()?;
        let rename = |(name, action): (&String, &String)| Ok((plain(name), actions.require(action, "actions")?));
        Ok(Parser {
            filters: Filter::all(source, &mut wanted)?,
            wanted,
            renamed: source.actions.iter().map(rename).collect::<Result<_>>()?,
            fixed: fixed.or(is_archive.then_some(Action::PLAIN)),
            missing: source.missing.iter().map(|spelling| spelling.to_string().into_bytes()).collect(),
            clock: source.clock()?,
            settled: OnceLock::new(),
            needs_ratings: false,
            streams: false,
            actions: actions.clone(),
            origins: origins.to_vec(),
            source: source.clone(),
        })
    }

    /// Turns a block into events, enters its rows in `account`, and returns the malformed ones.
    pub fn parse(&self, mut rows: Rows, selection: &Selection, account: &mut Account) -> Result<(Events, Vec<Reject>)> {
        let mut rejects = std::mem::take(&mut rows.rejects);
        account.read += (rows.len() + rejects.len()) as u64;
        if !self.missing.is_empty() {
            self.blank_missing(&mut rows);
        }
        let look_up = |name: &str| self.renamed.get(&plain(name)).copied().or_else(|| self.actions.find(name));
        let mut names = Names::new(&look_up);
        let (mut events, mut is_kept) = self.usual_events(&rows, selection, &mut names);
        let (mut dropped, mut unknown) = (vec![0; RULES.len() + self.filters.len()], HashMap::<u32, u64>::new());
        for (row, is_kept) in is_kept.iter_mut().enumerate().filter(|(_, is_usual)| !**is_usual) {
            match self.event(&rows, row, selection, &mut names) {
                Ok(event) => ((events.times[row], events.actions[row], events.amounts[row]), *is_kept) = (event, true),
                Err(Loss::Dropped(rule)) => dropped[rule] += 1,
                Err(Loss::UnknownAction(name)) => *unknown.entry(name).or_default() += 1,
                Err(Loss::Ambiguous(problem)) if !self.streams => {
                    return Err(Error::Settings(format!("line {}: {problem}", rows.line(row))));
                }
                Err(Loss::Malformed(reason) | Loss::Ambiguous(reason)) => {
                    rejects.push(Reject { line: rows.line(row), reason })
                }
            }
        }
        events.ids = event_ids(&rows);
        if self.streams {
            let spelled = |row: usize| rows.columns[ACTION].spans().map_or(Span::default(), |spans| spans[row]);
            events.lines = (0..rows.len()).map(|row| (rows.line(row), spelled(row))).collect();
        }
        if is_kept.contains(&false) {
            events.retain(&is_kept);
        }

        let rules = RULES.into_iter().chain(self.filters.iter().map(|filter| filter.name.as_str()));
        rules.zip(dropped).for_each(|(rule, count)| account.drop_rows(rule, count));
        account.drop_rows("unknown action", unknown.values().sum());
        for (name, (number, action)) in names.all {
            let name: String = String::from_utf8_lossy(&name).trim().chars().take(60).collect();
            match action {
                Some(action) => _ = account.actions.entry(name).or_insert_with(|| self.actions.describe(action)),
                None => account.unknown_action(&name, unknown.get(&number).copied().unwrap_or(0)),
            }
        }
        account.actions.extend(self.source.action.clone().zip(self.fixed.map(|action| self.actions.describe(action))));
        account.malformed += rejects.len() as u64;
        Ok((Events { text: rows.text, ..events }, rejects))
    }

    fn blank_missing(&self, rows: &mut Rows) {
        for cells in &mut rows.columns[..=RATING] {
            if let Cells::Text(spans) = cells {
                let is_missing =
                    |span: &&mut Span| self.missing.iter().any(|missing| *missing == rows.text[span.range()]);
                spans.iter_mut().filter(is_missing).for_each(|span| *span = Span::default());
            }
        }
    }

    /// Any row's time, action and amount.
    fn event(
        &self,
        rows: &Rows,
        row: usize,
        selection: &Selection,
        names: &mut Names<'_>,
    ) -> Result<(i64, Action, f32), Loss> {
        let (user, item) = (rows.bytes(USER, row), rows.bytes(ITEM, row));
        if [user, item] == [USER, ITEM].map(|role| selection.names[role].as_deref().unwrap_or_default().as_bytes()) {
            return Err(REPEATED_HEADER);
        } else if let Some(filter) = self.filters.iter().position(|filter| !filter.passes(rows, row)) {
            return Err(Loss::Dropped(RULES.len() + filter));
        } else if user.is_empty() {
            return Err(NO_USER);
        } else if item.is_empty() {
            return Err(NO_ITEM);
        } else if user.len().max(item.len()) > MAX_ID_BYTES {
            return Err(Loss::Malformed(format!("an id is longer than {MAX_ID_BYTES} bytes")));
        }
        if let Some(rating) = self.rating(rows, row)? {
            return Ok((self.time(rows, row)?, Action::RATED, rating as f32));
        }
        if self.needs_ratings && !rows.columns[RATING].is_absent() {
            return Err(Loss::Malformed("the rating is missing".into()));
        }
        let action = match rows.columns[ACTION].spans().map(|spans| spans[row]) {
            Some(span) if !span.is_empty() => {
                let (name, action) = names.meaning(&rows.text, span);
                action.or(self.streams.then_some(Action::UNKNOWN)).ok_or(Loss::UnknownAction(name))?
            }
            Some(_) => self.fixed.ok_or(NO_ACTION)?,
            None => self.fixed.unwrap_or(Action::PLAIN),
        };
        let (action, amount) = match self.quantity(rows, row, selection)? {
            None => (action, 1.0),
            // Exports fill in a zero for actions that have no quantity, such as views.
            Some(0.0) if !rows.columns[ACTION].is_absent() => (action, 1.0),
            Some(0.0) => return Err(ZERO_QUANTITY),
            Some(quantity) => (if quantity < 0.0 { action.undone() } else { action }, quantity.abs() as f32),
        };
        Ok((self.time(rows, row)?, action, amount))
    }

    #[inline(always)]
    pub fn rating(&self, rows: &Rows, row: usize) -> Result<Option<f64>, Loss> {
        Ok(self.number(rows, RATING, row)?.filter(|&rating| Some(rating) != self.source.unrated))
    }

    #[inline(always)]
    fn number(&self, rows: &Rows, column: usize, row: usize) -> Result<Option<f64>, Loss> {
        if rows.columns[column].is_absent() {
            return Ok(None);
        }
        rows.number(column, row, self.source.decimal).map_err(|problem| match problem {
            NoNumber::Unreadable => Loss::Malformed(problem.explain(&rows.shown(column, row))),
            NoNumber::Ambiguous => Loss::Ambiguous(problem.explain(&rows.shown(column, row))),
        })
    }

    #[inline(always)]
    pub fn quantity(&self, rows: &Rows, row: usize, selection: &Selection) -> Result<Option<f64>, Loss> {
        // Where semicolons separate fields, 1.200 is as likely twelve hundred as a weight.
        if selection.semicolons && self.source.decimal.is_none() {
            let cell = rows.bytes(QUANTITY, row);
            if let [.., b'.', _, _, _] = cell.trim_ascii()
                && !cell.trim_ascii().starts_with(b"0")
            {
                return Err(Loss::Ambiguous(NoNumber::Ambiguous.explain(cell)));
            }
        }
        self.number(rows, QUANTITY, row)
    }

    #[inline(always)]
    pub fn time(&self, rows: &Rows, row: usize) -> Result<i64, Loss> {
        match rows.time(TIME, row, &self.clock) {
            Ok(Some(time)) => Ok(time),
            Ok(None) if rows.columns[TIME].is_absent() || self.streams => Ok(NO_TIME),
            Ok(None) => Err(Loss::Malformed("the time is missing".into())),
            Err(problem) => self.doubtful_time(rows, row, problem),
        }
    }

    /// The whole column of times at once, if it is one of plain seconds since 1970.
    pub fn epoch_times(&self, rows: &Rows) -> Option<Vec<i64>> {
        match &rows.columns[TIME] {
            Cells::Ints(values) => self.clock.all_seconds(values),
            Cells::Text(spans) => self.clock.all_seconds(&ten_digit_numbers(&rows.text, spans)?),
            _ => None,
        }
    }

    #[cold]
    fn doubtful_time(&self, rows: &Rows, row: usize, problem: NoTime) -> Result<i64, Loss> {
        let text = &rows.shown(TIME, row);
        let settled =
            if problem == NoTime::NeedsOrder { self.settled.get_or_init(|| self.settle_order()) } else { &None };
        match settled.as_ref().map_or(Err(problem), |clock| clock.parse(text)) {
            Ok(time) => Ok(time),
            Err(NoTime::Unreadable) if settled.is_some() => Err(Loss::Malformed(format!(
                "{} has its day and month the other way round from earlier rows",
                quoted(text)
            ))),
            Err(problem @ NoTime::Unreadable) => Err(Loss::Malformed(problem.explain(text))),
            Err(problem) => Err(Loss::Ambiguous(problem.explain(text))),
        }
    }

    /// Reads the source from its start up to the first date with a day above 12. One day's file may have none.
    fn settle_order(&self) -> Option<Clock> {
        let order = self.origins.iter().find_map(|origin| {
            // The job's own pass reports whatever goes wrong here.
            let table = Table::open(&self.source, origin, &self.wanted, Share::WHOLE).ok()?;
            let mut blocks = std::iter::from_fn(|| table.next().ok()?);
            blocks.find_map(|rows| (0..rows.len()).find_map(|row| day_or_month_first(rows.bytes(TIME, row))))
        })?;
        let mut clock = self.clock.clone();
        clock.order = Some(order);
        Some(clock)
    }
}

fn event_ids(rows: &Rows) -> Vec<u64> {
    let hash = |id: &[u8]| if id.is_empty() { 0 } else { xxh3_64(id).max(1) };
    match &rows.columns[EVENT_ID] {
        Cells::Text(spans) => spans.iter().map(|span| hash(rows.text[span.range()].trim_ascii())).collect(),
        Cells::Ints(hashes) => hashes.iter().map(|&hash| hash as u64).collect(),
        _ => Vec::new(),
    }
}
