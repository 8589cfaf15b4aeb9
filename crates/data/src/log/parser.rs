//! Rows become events: the mapping, the filters, and the reading of actions, times and numbers.

use std::collections::HashMap;
use std::sync::OnceLock;

use xxhash_rust::xxh3::xxh3_64;

use super::filter::Filter;
use super::roles::column::*;
use super::{Account, Action, Actions};
use crate::read::{
    Cells, Format, Kind, NoNumber, Origin, Reject, Role, Rows, Selection, Share, Source, Span, Table, Wanted,
};
use crate::spelling::{plain, quoted};
use crate::time::{Clock, NoTime, day_or_month_first};
use crate::{Error, MAX_ID_BYTES, Result};

/// The time of an event from a log without times. It counts as happening at the as-of time.
pub const NO_TIME: i64 = -(1 << 54);

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub user: Span,
    pub item: Span,
    pub time: i64,
    /// The quantity, or the rating.
    pub amount: f32,
    pub action: Action,
}

/// A block of events, whose ids are pieces of `text`.
#[derive(Debug, Default)]
pub struct Events {
    pub text: Vec<u8>,
    pub events: Vec<Event>,
    /// A hash of each event's id, or zero where it has none. Empty if the log has no ids.
    pub ids: Vec<u64>,
    /// Of streamed events only: each one's line, and its action as spelled there.
    pub(super) lines: Vec<(u64, Span)>,
}

/// Why a row gave no event.
enum Loss {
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
    fixed: Option<Action>,
    filters: Vec<Filter>,
    missing: Vec<Vec<u8>>,
    clock: Clock,
    /// The clock with the order of day and month that the source's dates give away, once that has been looked for.
    settled: OnceLock<Option<Clock>>,
}

/// A name's length, and its first and last eight bytes.
type Outline = (usize, [u64; 2]);

/// The action names of one block, each looked up once.
struct Names {
    /// The names that were met last, each with its number and meaning.
    recent: [(Outline, u32, Option<Action>); 64],
    numbers: HashMap<Vec<u8>, (u32, Option<Action>)>,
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
        let (mut events, mut ids, mut lines) = (Vec::with_capacity(rows.len()), Vec::new(), Vec::new());
        let mut names = Names { recent: [Default::default(); 64], numbers: HashMap::new() };
        let (mut dropped, mut unknown) = (vec![0; RULES.len() + self.filters.len()], HashMap::<u32, u64>::new());
        let (users, items) =
            (rows.columns[USER].spans().unwrap_or_default(), rows.columns[ITEM].spans().unwrap_or_default());
        let header = [USER, ITEM].map(|role| selection.names[role].as_deref().unwrap_or_default().as_bytes());
        for (row, (&user, &item)) in users.iter().zip(items).enumerate() {
            let is_header = || rows.text[user.range()] == *header[0] && rows.text[item.range()] == *header[1];
            let event = match (user.range().len(), item.range().len()) {
                (a, b)
                    if (a == header[0].len())
                        & (b == header[1].len())
                        & (rows.text.get(user.start as usize) == header[0].first())
                        && is_header() =>
                {
                    Err(REPEATED_HEADER)
                }
                _ => self.event(&rows, row, [user, item], selection, &mut names),
            };
            match event {
                Ok(event) => {
                    events.push(event);
                    if let Some(spans) = rows.columns[EVENT_ID].spans() {
                        let id = rows.text[spans[row].range()].trim_ascii();
                        ids.push(if id.is_empty() { 0 } else { xxh3_64(id).max(1) });
                    } else if let Cells::Ints(hashes) = &rows.columns[EVENT_ID] {
                        ids.push(hashes[row] as u64);
                    }
                    if self.streams {
                        let spelled = rows.columns[ACTION].spans().map_or(Span::default(), |spans| spans[row]);
                        lines.push((rows.line(row), spelled));
                    }
                }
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

        let rules = RULES.into_iter().chain(self.filters.iter().map(|filter| filter.name.as_str()));
        rules.zip(dropped).for_each(|(rule, count)| account.drop_rows(rule, count));
        account.drop_rows("unknown action", unknown.values().sum());
        for (name, (number, action)) in names.numbers {
            let name: String = String::from_utf8_lossy(&name).trim().chars().take(60).collect();
            match action {
                Some(action) => _ = account.actions.entry(name).or_insert_with(|| self.actions.describe(action)),
                None => account.unknown_action(&name, unknown.get(&number).copied().unwrap_or(0)),
            }
        }
        account.actions.extend(self.source.action.clone().zip(self.fixed.map(|action| self.actions.describe(action))));
        account.malformed += rejects.len() as u64;
        Ok((Events { text: rows.text, events, ids, lines }, rejects))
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

    #[inline(always)]
    fn event(
        &self,
        rows: &Rows,
        row: usize,
        [user, item]: [Span; 2],
        selection: &Selection,
        names: &mut Names,
    ) -> Result<Event, Loss> {
        if let Some(filter) = self.filters.iter().position(|filter| !filter.passes(rows, row)) {
            return Err(Loss::Dropped(RULES.len() + filter));
        } else if user.is_empty() {
            return Err(NO_USER);
        } else if item.is_empty() {
            return Err(NO_ITEM);
        } else if user.range().len().max(item.range().len()) > MAX_ID_BYTES {
            return Err(Loss::Malformed(format!("an id is longer than {MAX_ID_BYTES} bytes")));
        }
        if let Some(rating) = self.number(rows, RATING, row)?.filter(|&rating| Some(rating) != self.source.unrated) {
            return Ok(Event { user, item, time: self.time(rows, row)?, amount: rating as f32, action: Action::RATED });
        }
        if self.needs_ratings && !rows.columns[RATING].is_absent() {
            return Err(Loss::Malformed("the rating is missing".into()));
        }
        let action = match rows.columns[ACTION].spans().map(|spans| spans[row]) {
            Some(span) if !span.is_empty() => self.action(rows, span, names)?,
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
        Ok(Event { user, item, time: self.time(rows, row)?, amount, action })
    }

    #[inline(always)]
    fn action(&self, rows: &Rows, span: Span, names: &mut Names) -> Result<Action, Loss> {
        let length = span.range().len();
        // The first and last eight bytes, with those beyond a shorter name shifted out.
        let word =
            |at: usize| rows.text[span.start as usize + at..].first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
        let (start, spare) = (word(0), 64 - 8 * length.min(8));
        let key = (length, [start.unwrap_or(0) << spare, word(length.saturating_sub(8)).unwrap_or(0) << spare]);
        let slot = &mut names.recent[(key.1[1].wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize];
        if slot.0 != key {
            let (name, next) = (&rows.text[span.range()], names.numbers.len() as u32);
            let (number, action) = names.numbers.get(name).copied().unwrap_or_else(|| {
                let text = String::from_utf8_lossy(name);
                let action = self.renamed.get(&plain(&text)).copied().or_else(|| self.actions.find(&text));
                *names.numbers.entry(name.to_vec()).or_insert((next, action))
            });
            // A name that its key does not hold whole is never found here again.
            *slot = (if start.is_some() && length <= 16 { key } else { Default::default() }, number, action);
        }
        slot.2.or(self.streams.then_some(Action::UNKNOWN)).ok_or(Loss::UnknownAction(slot.1))
    }

    #[inline(always)]
    fn number(&self, rows: &Rows, column: usize, row: usize) -> Result<Option<f64>, Loss> {
        if rows.columns[column].is_absent() {
            return Ok(None);
        }
        rows.number(column, row, self.source.decimal).map_err(|problem| match problem {
            NoNumber::Unreadable => Loss::Malformed(problem.explain(rows.bytes(column, row))),
            NoNumber::Ambiguous => Loss::Ambiguous(problem.explain(rows.bytes(column, row))),
        })
    }

    #[inline(always)]
    fn quantity(&self, rows: &Rows, row: usize, selection: &Selection) -> Result<Option<f64>, Loss> {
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
    fn time(&self, rows: &Rows, row: usize) -> Result<i64, Loss> {
        match rows.time(TIME, row, &self.clock) {
            Ok(Some(time)) => Ok(time),
            Ok(None) if rows.columns[TIME].is_absent() || self.streams => Ok(NO_TIME),
            Ok(None) => Err(Loss::Malformed("the time is missing".into())),
            Err(problem) => self.doubtful_time(rows, row, problem),
        }
    }

    #[cold]
    fn doubtful_time(&self, rows: &Rows, row: usize, problem: NoTime) -> Result<i64, Loss> {
        let text = rows.bytes(TIME, row);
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
