//! The rating step: a log, the rule, and the time to rate it at.

use std::collections::BTreeSet;
use std::path::Path;

use recoflow_als::{Objective, Params, Peers};
use recoflow_data::log::{Account, Log, NO_TIME, RatingSettings, Rule};
use recoflow_data::spelling::{grouped, quoted};
use recoflow_data::time::{self, Clock};
use recoflow_data::write::TableDraft;
use recoflow_engine::rating::{AsOf, Cut, Events, Indexed, Pairs, Rated, Totals};
use recoflow_engine::{Ratings, Team};
use recoflow_intake::{History, Offsets};
use recoflow_publisher::Shelf;
use serde::{Deserialize, Serialize};

use crate::job::{Emit, Emitted};
use crate::report::{RatingReport, Report};
use crate::{Context, Error, Result, Settings, memory};

/// Events beyond this many bytes wait in a file. While that fits the page cache, it is as fast as memory.
const EVENT_MEMORY: usize = 128 << 20;

/// The folder, in the data folder, in which a run keeps the events of a log with several files.
pub(crate) const KEPT_EVENTS: &str = "events";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RatingStep {
    pub log: Log,
    pub settings: RatingSettings,
    pub as_of: Option<i64>,
    /// The driver's clock, so that all workers agree on which events lie in the future.
    pub now: i64,
}

impl Context {
    /// The step for the logs and the archive, and the streamed events that those have. See [`Context::history`].
    pub(crate) fn log_step(&self, paths: &[String], shelf: Option<&Shelf>) -> Result<(RatingStep, Offsets)> {
        Rule::new(&self.settings.rating)?;
        let History { log, offsets } = self.history(paths, shelf)?;
        let mut step = RatingStep::new(log, self.settings.rating.clone());
        step.as_of = self.settings.as_of.as_ref().map(|text| step.parse_time(text, "--as-of")).transpose()?;
        Ok((step, offsets))
    }
}

impl RatingStep {
    /// Reads a table of finished ratings.
    pub fn for_ratings(settings: &Settings, path: &str) -> Result<RatingStep> {
        Ok(RatingStep::new(Log::pin(&[settings.table_at(path)], true)?, RatingSettings::as_given()))
    }

    pub fn new(log: Log, settings: RatingSettings) -> RatingStep {
        RatingStep { log, settings, as_of: None, now: time::now() }
    }

    /// Calendar days, and times on the command line, are in the first source's zone.
    pub fn clock(&self) -> Result<Clock> {
        Ok(Clock::new(self.log.sources.first().and_then(|first| first.source.time_zone.as_deref()))?)
    }

    pub fn parse_time(&self, text: &str, flag: &str) -> Result<i64> {
        let invalid = |_| {
            Error::Usage(format!("{flag} needs a time such as 2024-03-01T00:00:00Z or `now`, not {}", quoted(text)))
        };
        if text == "now" { Ok(self.now) } else { self.clock()?.parse(text.as_bytes()).map_err(invalid) }
    }

    /// Reads the log, and fails if too much of it is malformed.
    pub fn read(&self, team: &Team, scratch: &Path, emit: Emit<'_>) -> Result<Events> {
        let events =
            Events::read(team, &self.log, &Rule::new(&self.settings)?, scratch, EVENT_MEMORY.min(team.fetch_budget))?;
        self.judge(team, events, emit)
    }

    /// The same, but files that an earlier run read are not read again.
    pub fn read_changes(
        &self,
        team: &Team,
        scratch: &Path,
        emit: Emit<'_>,
        erased: &[(u64, i64)],
        report: &mut Report,
    ) -> Result<Events> {
        let (folder, memory) = (scratch.join(KEPT_EVENTS), EVENT_MEMORY.min(team.fetch_budget));
        let (events, unchanged) =
            Events::read_changes(team, &self.log, &Rule::new(&self.settings)?, (&folder, memory), erased)?;
        if unchanged > 0 {
            report.count("log files unchanged, and not read again", unchanged);
        }
        self.judge(team, events, emit)
    }

    fn judge(&self, team: &Team, mut events: Events, emit: Emit<'_>) -> Result<Events> {
        let (listing, verdict) = self.log.judge(std::mem::take(&mut events.files));
        if team.index() == 0 && (!self.log.is_ratings || !listing.is_empty()) {
            emit(Emitted::Rejects(listing))?;
        }
        // No worker may end the job before the listing is on its way.
        team.gather::<u8>(Vec::new())?;
        verdict?;
        Ok(events)
    }

    /// The time to rate at: the one given, or else the newest plausible event.
    pub fn as_of(&self, events: &Events, report: &mut Report) -> AsOf {
        let exactly = |time| AsOf { time, until: time, strays: None };
        if self.log.is_ratings {
            return AsOf { until: -NO_TIME, ..exactly(0) };
        }
        let as_of =
            self.as_of.map(exactly).or_else(|| events.timeline.newest_plausible(self.now)).unwrap_or(exactly(0));
        if let Some((count, last)) = as_of.strays {
            let fate = if last > as_of.until {
                "those in the future are left out"
            } else {
                "they count as if they were at that time"
            };
            let (count, last, time) = (grouped(count), time::show(last), time::show(as_of.time));
            report.warnings.push(format!(
                "stray dates: {count} events, up to {last}, lie far beyond the rest, which end at {time}; {fate}"
            ));
        }
        let is_likely = (315_532_800_000..self.now + 366 * time::DAY).contains(&as_of.time);
        if events.timeline.is_empty() && self.settings.window.0.is_some() {
            report.warnings.push("the log has no times, so `window` does nothing".into());
        } else if !events.timeline.is_empty() && self.as_of.is_none() && !is_likely {
            let advice = "if its times are dates without separators, set `time_format`, such as \"%y%m%d\"";
            report.warnings.push(format!("the log seems to end at {}; {advice}", time::show(as_of.time)));
        }
        as_of
    }

    /// All that counts at `as_of`.
    pub fn cut(&self, as_of: AsOf) -> Result<Cut> {
        let clock = self.clock()?;
        let from = self.settings.window_days()?.map_or(NO_TIME, |days| clock.day_start(as_of.time, days - 1));
        Ok(Cut { from, as_of, pairs: Pairs::All, sample: 1 })
    }

    pub fn run(&self, team: &Team, scratch: &Path, emit: Emit<'_>, report: &mut Report) -> Result<Ratings> {
        self.rate(team, scratch, emit, report, |events, rule, cut| {
            events.into_ratings(team, rule, cut).map(|Rated { ratings, totals }| (ratings, totals))
        })
    }

    /// The same, into this worker's part of a table.
    pub fn write(
        &self,
        team: &Team,
        scratch: &Path,
        emit: Emit<'_>,
        report: &mut Report,
        out: &TableDraft,
    ) -> Result<()> {
        self.rate(team, scratch, emit, report, |events, rule, cut| {
            Ok(((), events.write(team, rule, cut, &out.part(team.index()), out.format)?))
        })
    }

    fn rate<T>(
        &self,
        team: &Team,
        scratch: &Path,
        emit: Emit<'_>,
        report: &mut Report,
        fold: impl FnOnce(Indexed, &Rule, &Cut) -> Result<(T, Totals)>,
    ) -> Result<T> {
        let events = report.timed("read", |_| self.read(team, scratch, emit))?;
        let (as_of, has_times) = (self.as_of(&events, report), !events.timeline.is_empty() && !self.log.is_ratings);
        let (rule, cut) = (Rule::new(&self.settings)?, self.cut(as_of)?);
        team.progress.begin("rate", 0);
        let (rated, totals) = report.timed("rate", |_| fold(events.index(team, &[])?, &rule, &cut))?;
        describe(totals, self.log.sources.len(), has_times.then_some(as_of), report).map(|()| rated)
    }

    /// The ratings alone, for a table that is not the job's main input.
    pub fn quietly(&self, team: &Team, scratch: &Path) -> Result<Ratings> {
        self.run(team, scratch, &|_| Ok(()), &mut Report::default())
    }
}

/// Enters the ratings in the report, and fails if there are none.
pub(crate) fn describe(totals: Totals, sources: usize, as_of: Option<AsOf>, report: &mut Report) -> Result<()> {
    let Totals { account, users, items, ratings } = totals;
    memory::give_back(account.read as usize);
    if ratings == 0 {
        return Err(Error::Failed(why_empty(&account)));
    }
    if !account.unknown_actions.is_empty() {
        report.warnings.push(format!("left out, having no weight: {}", unknown_actions(&account)));
    }
    for undone in BTreeSet::from_iter(account.actions.values().filter_map(|meaning| meaning.strip_prefix("undo "))) {
        if !account.actions.values().any(|meaning| meaning.starts_with(&format!("{undone} ("))) {
            report.warnings.push(format!(
                "the log undoes `{undone}` but never has it; say what is undone in `undo` under [rating]"
            ));
        }
    }
    for role in ["action", "time", "rating"] {
        let files_with = account.columns.iter().filter(|columns| columns.contains_key(role)).count();
        if (1..account.columns.len()).contains(&files_with) && sources == 1 {
            report.warnings.push(format!("only some of the files have a column for the {role}"));
        }
    }
    report.rating = Some(RatingReport {
        rows: account,
        as_of: as_of.map(|as_of| time::show(as_of.time)),
        newest_event: as_of.map(|as_of| as_of.until),
        users,
        items,
        ratings,
    });
    Ok(())
}

/// Explicit ALS cannot take rows that were merely counted for ratings. Other objectives can, and the user hears of it.
pub(crate) fn check_rating_column(params: &Params, report: &mut Report) -> Result<()> {
    if report
        .rating
        .as_ref()
        .is_none_or(|rating| rating.rows.columns.iter().all(|columns| columns.contains_key("rating")))
    {
        return Ok(());
    }
    let problem = "the table has no rating column by a usual name (`columns` under [table] names another)";
    if params.objective == Objective::SparkExplicit {
        return Err(Error::Usage(format!("{problem}, which spark-explicit needs")));
    }
    report.warnings.push(format!("{problem}, so each pair's rating is its number of rows"));
    Ok(())
}

fn unknown_actions(account: &Account) -> String {
    let mut actions: Vec<_> = account.unknown_actions.iter().collect();
    actions.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let named: Vec<String> =
        actions.iter().take(10).map(|(name, count)| format!("{} ({})", quoted(name), grouped(**count))).collect();
    format!(
        "{}{}; name them in `weights` under [rating], or say what they stand for in `actions` under [log]",
        named.join(", "),
        if actions.len() > 10 { " and more" } else { "" }
    )
}

fn why_empty(account: &Account) -> String {
    let fates = account.dropped.iter().map(|(rule, count)| (rule.as_str(), *count));
    let fates =
        fates.chain([("malformed", account.malformed), ("undone", account.used)]).filter(|(_, count)| *count > 0);
    let fates: Vec<String> = fates.map(|(fate, count)| format!("{fate}: {}", grouped(count))).collect();
    match (account.read, account.unknown_actions.is_empty()) {
        (0, _) => "the input is empty: it has no rows".into(),
        (_, true) => format!("no row gave a rating ({})", fates.join(", ")),
        (_, false) => format!(
            "no row gave a rating ({}). These actions have no weight: {}",
            fates.join(", "),
            unknown_actions(account)
        ),
    }
}
